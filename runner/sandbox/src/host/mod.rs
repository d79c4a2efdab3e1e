//! What this machine gives, found by trying. It knows nothing about a project or its suite.

mod cuda;
mod examine;
pub mod isolation;
mod probe;

pub use self::cuda::{CudaTrial, try_cuda};
pub use self::examine::examine;
pub use self::probe::Probe;
pub use crate::observe::observe;
