//! The root file system: a view of the host, or of an image.

mod container;
mod etc;
mod import;
mod layers;
mod mounts;
mod source;
mod store;
mod view;

pub use etc::Identity;
pub use store::{Image, Images};
pub use view::{View, home};
