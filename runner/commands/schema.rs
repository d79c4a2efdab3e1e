//! `sealrun schema`: JSON Schemas, generated from the types that read and write the files.

use crate::model::config::Keys;
use crate::record::Record;
use crate::report;
use crate::util::error::{Result, status};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Document {
    /// record.json
    Record,
    /// sealrun.toml
    Config,
}

pub fn run(subject: Document) -> Result<u8> {
    let (mut schema, title) = match subject {
        Document::Record => (schemars::schema_for!(Record), "record.json"),
        Document::Config => (schemars::schema_for!(Keys), "sealrun.toml"),
    };
    schema.insert("title".into(), title.into());
    report::json(&schema);
    Ok(status::DONE)
}
