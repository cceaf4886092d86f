//! The folders that `modreg::testing` gives a module.

use modreg::testing::{Files, run, run_with_files};
use modreg::{Context, Error, Result, Setup};

modreg::module! {
    Diary {
        name: "diary",
        version: "1",
        data_version: 3,
        shared: Option<u32>,
        startup: start,
        functions: { first(cx), found(cx), data(cx), shipped(cx) },
    }
}

fn start(cx: &Setup<Diary>) -> Result<Option<u32>> {
    Ok(cx.found_data_version().unwrap_or(None))
}

fn first(cx: &Context<Diary>) -> Option<u32> {
    *cx.shared()
}

fn found(cx: &Context<Diary>) -> Result<Option<u32>> {
    cx.found_data_version()
}

fn data(cx: &Context<Diary>) -> Result<impl modreg::Output + use<>> {
    cx.data_dir().map(modreg::Text)
}

fn shipped(cx: &Context<Diary>) -> Result<impl modreg::Output + use<>> {
    cx.shipped_dir().map(modreg::Text)
}

fn ask(test: &modreg::Registry<'_>, function: &str) -> Result<String, Error> {
    let buffer = &mut [0; 1024];
    let value = test.call(&format!("diary.{function}"), &[], buffer)?;
    Ok(value
        .as_str()
        .map_or_else(|| value.to_string(), String::from))
}

#[test]
fn a_test_chooses_the_folders_and_the_version_that_the_first_start_finds() -> Result<(), Error> {
    let files = Files::of("diary").data("tests", Some(1)).shipped("src");
    run_with_files(&[modreg::entry!(Diary)], &[], &[files], |test| {
        let answers = ["first", "found", "data", "shipped"].map(|it| ask(test, it).unwrap());
        assert_eq!(answers, ["1", "3", "tests", "src"]);
        Ok(())
    })
}

#[test]
fn by_default_a_data_folder_is_temporary_or_without_std_is_refused() -> Result<(), Error> {
    let asked = run(&[modreg::entry!(Diary)], &[], |test| {
        let folder = ask(test, "data")?;
        assert_eq!(test.call("diary.found", &[], &mut [])?, modreg::Value::NULL);
        std::fs::write(format!("{folder}/page"), "").unwrap();
        assert_eq!(ask(test, "found")?, "3");
        Ok(folder)
    });
    match cfg!(feature = "std") {
        true => assert!(!std::path::Path::new(&asked?).exists()),
        false => assert!(asked.unwrap_err().message().contains("run_with_files")),
    }
    Ok(())
}
