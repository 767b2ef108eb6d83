//! The broker's responses to raw protocol requests, over in-memory pipes and with a paused clock.

mod admin;
mod connection;
mod consumer_groups;
mod faults;
mod groups;
mod input;
mod logs;
mod unhealthy_cluster;
