//! Parses `sasl.jaas.config`. The text contains secrets, so no error quotes any of it.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::{Error, Result, Secret};

const MODULES: [&str; 3] = ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule"];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// One JAAS login module with its options, such as `…ScramLoginModule required username="a" password="b";`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Jaas {
    pub(crate) module: &'static str,
    pub(crate) options: BTreeMap<String, Secret>,
}

impl FromStr for Jaas {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed =
            || Error::invalid_settings(r#"expected `MODULE required name="value" ... ;`, with each value in quotes"#);
        let mut rest = text;
        let class = take_token(&mut rest).ok_or_else(malformed)?;
        let module = MODULES.into_iter().find(|module| class.rsplit('.').next() == Some(module));
        let module = module.ok_or_else(|| {
            Error::invalid_settings(format!("the login module must be one of {}", MODULES.join(", ")))
        })?;
        take_token(&mut rest)
            .filter(|flag| FLAGS.contains(&flag.to_ascii_lowercase().as_str()))
            .ok_or_else(malformed)?;
        let mut options = BTreeMap::new();
        while !matches!(rest.trim(), "" | ";") {
            let name = take_token(&mut rest).ok_or_else(malformed)?;
            rest = rest.trim_start().strip_prefix('=').ok_or_else(malformed)?;
            options.insert(name, take_token(&mut rest).ok_or_else(malformed)?.into());
        }
        Ok(Self { module, options })
    }
}

/// Removes one unquoted or quoted token from the start of `rest`, and returns it.
fn take_token(rest: &mut &str) -> Option<String> {
    // A line continuation remains where a properties file was pasted into YAML.
    let text = rest.trim_start_matches(|character: char| character.is_whitespace() || character == '\\');
    let mut characters = text.chars();
    let quote @ ('"' | '\'') = characters.next()? else {
        let end =
            text.find(|character: char| character.is_whitespace() || "=;\"'".contains(character)).unwrap_or(text.len());
        *rest = &text[end..];
        return (end > 0).then(|| text[..end].to_owned());
    };
    let mut token = String::new();
    loop {
        match characters.next()? {
            '\\' => token.push(match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            }),
            character if character == quote => break,
            character => token.push(character),
        }
    }
    *rest = characters.as_str();
    Some(token)
}
