//! The probe, a module that uses every service, in each language and each way of linking it.

use crate::{Target, fixture, isolate, say_left_out, target};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use xtask::Result;

/// The probe in one language and form.
pub struct Form {
    pub name: &'static str,
    program: PathBuf,
    pub addon: Option<PathBuf>,
    pub is_isolated: bool,
}

impl Form {
    pub fn board(&self) -> Command {
        let mut board = target().runner(&self.program);
        board.args(
            self.addon
                .iter()
                .flat_map(|path| ["-d".into(), format!("extension={}", path.display())]),
        );
        if self.is_isolated {
            isolate(&mut board, "probe", &["emit=*", "subscribe=*"]);
        }
        board
    }
}

/// The probe in Rust and in C, each built in and, where the target can load one, as an add-on and
/// as an isolated one.
pub fn forms() -> &'static [Form] {
    static FORMS: OnceLock<Vec<Form>> = OnceLock::new();
    FORMS.get_or_init(|| build_forms(target()).unwrap())
}

/// `cargo VERB` on the package of fixtures, for the target.
pub fn fixture_cargo(verb: &str) -> Command {
    let mut cargo = target().cargo(verb, "core").unwrap();
    cargo
        .args(["--quiet", "--profile=fixture", "--package=modreg-fixtures"])
        .args(target().loads_addons().then_some("--features=dlopen"));
    cargo
}

/// Links the program `bare` with a C module built in.
fn link_with(object: &Path) -> Result {
    // Cargo does not know when the object changes, so the link's arguments must change with it.
    let stamp = BuildHasherDefault::<DefaultHasher>::new().hash_one(fs::read(object)?) as u32;
    let args = [
        "--bin=bare",
        "--",
        &format!("-Clink-arg={}", object.display()),
        "-Clink-arg=-lc",
        &format!("-Clink-arg=-Wl,--defsym=fixture_stamp={stamp}"),
    ];
    xtask::run(fixture_cargo("rustc").args(args))
}

fn build_forms(target: Target) -> Result<Vec<Form>> {
    let _turn = xtask::lock(&format!("forms-{}", target.name()))?;
    let folder = xtask::folder(format!("fixtures/{}", target.name()))?;
    let keep = |from: &str, to: &str| {
        let built = target.output("fixture").join(from);
        let copy = folder.join(to);
        xtask::refresh(&copy, |new| Ok(fs::copy(built, new).map(drop)?)).map(|()| copy)
    };
    let built_in = |name, program| Form {
        name,
        program,
        addon: None,
        is_isolated: false,
    };
    // One object file serves both forms of the C probe.
    let object = folder.join("probe.o");
    let mut cc = target.cc()?;
    cc.args(["-std=c11", "-O2", "-c"]).arg(fixture("probe.c"));
    xtask::run(cc.arg("-o").arg(&object))?;

    xtask::run(fixture_cargo("build").arg("--bins"))?;
    let bare = keep("bare", "bare")?;
    let mut forms = vec![built_in("Rust built-in", keep("with-probe", "with-probe")?)];
    link_with(&object)?;
    forms.push(built_in("C built-in", keep("bare", "with-c-probe")?));
    if !target.loads_addons() {
        say_left_out("the probe as an add-on, which this target cannot load");
        return Ok(forms);
    }

    xtask::run(fixture_cargo("build").arg("--example=probe"))?;
    let rust = keep("examples/libprobe.so", "libprobe.so")?;
    let c = folder.join("probe.so");
    xtask::refresh(&c, |new| {
        xtask::run(target.cc()?.arg("-shared").arg(&object).arg("-o").arg(new))
    })?;
    for (name, addon, is_isolated) in [
        ("Rust add-on", &rust, false),
        ("C add-on", &c, false),
        ("Rust isolated", &rust, true),
        ("C isolated", &c, true),
    ] {
        forms.push(Form {
            name,
            program: bare.clone(),
            addon: Some(addon.clone()),
            is_isolated,
        });
    }
    Ok(forms)
}
