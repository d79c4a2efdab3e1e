//! `sealrun schema`: JSON Schemas, generated from the types that read and write the files.

use common::status;
use model::config::Keys;
use verdict::record::Record;

pub fn of_record() -> u8 {
    print(schemars::schema_for!(Record), "record.json")
}

pub fn of_configuration() -> u8 {
    print(schemars::schema_for!(Keys), "sealrun.toml")
}

fn print(mut schema: schemars::Schema, title: &str) -> u8 {
    schema.insert("title".into(), title.into());
    report::json(&schema);
    status::DONE
}
