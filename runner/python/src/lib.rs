//! Python and pytest: finding and checking installations, their bytecode, and the plugin through which
//! pytest reports. Nothing here starts an interpreter to find something out.

mod activation;
mod as_run;
mod build_systems;
mod built;
mod bytecode;
mod checks;
mod discovery;
mod editable;
mod installations;
mod language;
mod layout;
mod locks;
mod managers;
mod origins;
mod owners;
mod packages;
mod porting;
mod pytest;
mod redirect;
mod startup;
mod uv_builds;

pub use self::pytest::Pytest;

pub struct PythonSupport;
