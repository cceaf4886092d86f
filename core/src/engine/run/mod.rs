//! What happens while modules run. Nothing here starts or stops one.

pub(crate) mod backend;
pub(crate) mod call;
pub(crate) mod callee;
pub(crate) mod complete;
pub(crate) mod counting;
pub(crate) mod defer;
pub(crate) mod dispatch;
pub(crate) mod fetch;
pub(crate) mod folders;
pub(crate) mod gate;
pub(crate) mod health;
pub(crate) mod listen;
pub(crate) mod lookup;
pub(crate) mod objects;
pub(crate) mod overrides;
pub(crate) mod parts;
pub(crate) mod report;
pub(crate) mod request;
pub(crate) mod services;
pub(crate) mod set;
pub(crate) mod settings;
pub(crate) mod settle;
pub(crate) mod steps;
pub(crate) mod thread;
pub(crate) mod timing;
