//! What starts and stops modules. Each change is an [`Operation`](operation::Operation): it
//! completes, or leaves the same modules and instances running with the same settings.

pub(crate) mod apply;
pub(crate) mod boot;
pub(crate) mod changes;
pub(crate) mod instances;
pub(crate) mod keys;
pub(crate) mod kinds;
pub(crate) mod lifecycle;
pub(crate) mod load;
pub(crate) mod operation;
pub(crate) mod rebuild;
mod reconfigure;
pub(crate) mod resolve;
pub(crate) mod rollback;
mod switch;
mod versions;
pub(crate) mod wind_down;
