//! `keylane groups`: lists, describes, resets and deletes groups, with the flags of `kafka-consumer-groups.sh`.

mod committed_progress;
mod describe;
mod reset;

use clap::ArgGroup;
use keylane_client::{Client, GroupListing};
use serde::Serialize;

use crate::common::CommonArgs;
use crate::error::Result;
use crate::output::{Row, print_line, print_rows};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true)), group(ArgGroup::new("subject")))]
pub(crate) struct Args {
    /// Print the names of all groups
    #[arg(long, group = "action", conflicts_with = "subject")]
    list: bool,
    /// Print a group's offsets, lag, unfinished records and owners
    #[arg(long, group = "action", requires = "subject")]
    describe: bool,
    /// Move the offsets of a group that has no members
    #[arg(long, group = "action", requires_all = ["subject", "mode"])]
    reset_offsets: bool,
    /// Delete a group that has no members, with its offsets
    #[arg(long, group = "action", requires = "subject")]
    delete: bool,
    /// The group to act on. May be repeated
    #[arg(long, value_name = "GROUP", group = "subject")]
    group: Vec<String>,
    /// Act on every group
    #[arg(long, group = "subject")]
    all_groups: bool,
    /// With --describe, show the members and their partitions
    #[arg(long, conflicts_with = "state")]
    members: bool,
    /// Show each group's state. With --list it takes states to filter by, such as stable,empty
    #[arg(long, value_name = "STATES", num_args = 0..=1, value_delimiter = ',')]
    state: Option<Vec<String>>,
    /// With --describe, show the offsets, as by default
    #[arg(long, conflicts_with_all = ["members", "state"])]
    offsets: bool,
    /// Print one JSON object per row
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reset: reset::Args,
}

pub(crate) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    args.reset.validate(args.reset_offsets)?;
    let client = common.connect().await?;
    if args.list {
        return list_groups(&client, &args).await;
    }
    let groups = if args.all_groups {
        client.admin().list_groups().await?.into_iter().map(|group| group.id).collect()
    } else {
        args.group
    };
    if args.reset_offsets {
        return reset::run(&client, &groups, &args.reset, args.json).await;
    }
    if args.delete {
        for group in groups {
            client.admin().delete_group(&group).await?;
            print_line(format_args!("Deleted group {group}."))?;
        }
        return Ok(());
    }
    let groups = describe::describe_groups(&client, &groups).await?;
    if args.members {
        print_rows(&describe::build_member_rows(&groups), args.json)
    } else if args.state.is_some() {
        print_rows(&describe::build_state_rows(&groups), args.json)
    } else {
        print_rows(&describe::build_offset_rows(&client, &groups).await?, args.json)
    }
}

#[derive(Serialize)]
struct GroupRow<const WITH_STATE: bool> {
    group: String,
    state: String,
}

impl<const WITH_STATE: bool> From<GroupListing> for GroupRow<WITH_STATE> {
    fn from(listing: GroupListing) -> Self {
        Self { group: listing.id, state: listing.state }
    }
}

impl<const WITH_STATE: bool> Row for GroupRow<WITH_STATE> {
    const HEADINGS: &'static [&'static str] = if WITH_STATE { &["GROUP", "STATE"] } else { &[] };

    fn format_cells(&self) -> Vec<String> {
        if WITH_STATE { vec![self.group.clone(), self.state.clone()] } else { vec![self.group.clone()] }
    }
}

async fn list_groups(client: &Client, args: &Args) -> Result<()> {
    let groups = client.admin().list_groups().await?.into_iter();
    let Some(states) = &args.state else {
        return print_rows(&groups.map(GroupRow::<false>::from).collect::<Vec<_>>(), args.json);
    };
    let is_requested =
        |state: &str| states.is_empty() || states.iter().any(|requested| requested.eq_ignore_ascii_case(state));
    let groups = groups.filter(|group| is_requested(&group.state));
    print_rows(&groups.map(GroupRow::<true>::from).collect::<Vec<_>>(), args.json)
}
