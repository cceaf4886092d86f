//! `add` as an abi_stable root module.
#![allow(non_camel_case_types)]

use abi_stable::library::RootModule;
use abi_stable::prefix_type::PrefixTypeTrait;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::{
    StableAbi, declare_root_module_statics, export_root_module, package_version_strings,
};

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = Maths_Ref)))]
pub struct Maths {
    #[sabi(last_prefix_field)]
    pub add: extern "C" fn(i64, i64) -> i64,
}

impl RootModule for Maths_Ref {
    declare_root_module_statics! {Maths_Ref}
    const BASE_NAME: &'static str = "stable_peer";
    const NAME: &'static str = "stable_peer";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

extern "C" fn add(a: i64, b: i64) -> i64 {
    a.wrapping_add(b)
}

#[export_root_module]
fn root() -> Maths_Ref {
    Maths { add }.leak_into_prefix()
}
