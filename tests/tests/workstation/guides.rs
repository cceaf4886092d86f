//! Runs the README and the guides as they are printed.
//!
//! A block after a line that ends in `` `path`: `` is that file. In a `console` block each `$` line is
//! run, and the lines after it are what it prints, with `...` for any text.

use crate::*;

/// It builds Embassy from nothing, and so has a test of its own.
const FIRMWARE: &str = "docs/firmware.md";

fn matches(expected: &str, printed: &str) -> bool {
    match expected.split_once("...") {
        None => expected == printed,
        Some((start, rest)) => printed.strip_prefix(start).is_some_and(|printed| {
            (0..=printed.len()).any(|at| printed.get(at..).is_some_and(|tail| matches(rest, tail)))
        }),
    }
}

/// Gives how many commands it ran.
fn follow(page: &str, folder: &Path) -> usize {
    let (text, mut folder, mut count) = (
        std::fs::read_to_string(root().join(page)).unwrap(),
        folder.to_owned(),
        0,
    );
    for (language, before, block) in blocks(&text) {
        if let Some(file) = before
            .strip_suffix("`:")
            .and_then(|before| before.rsplit('`').next())
            .filter(|_| language != "console" && language != "text")
        {
            std::fs::create_dir_all(folder.join(file).parent().unwrap()).unwrap();
            std::fs::write(folder.join(file), block).unwrap();
        } else if language == "console" {
            for step in format!("\n{block}").split("\n$ ").skip(1) {
                let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
                if let Some(into) = command.strip_prefix("cd ") {
                    folder.push(into);
                    continue;
                }
                let mut shell = user_shell(&folder, command);
                if page == FIRMWARE && command.starts_with("cargo run") {
                    Target::CortexM3.prepare(&mut shell, "core").unwrap();
                }
                let output = run(&mut shell, "");
                let printed = if expected.starts_with("board: ") {
                    output.err.clone() + &output.out
                } else {
                    output.ok().into()
                };
                assert!(
                    expected.trim().is_empty() || matches(expected.trim_end(), printed.trim_end()),
                    "{page}: {command}\nprinted:\n{printed}"
                );
                count += 1;
            }
        } else if language == "rust" && page == "README.md" {
            mistakes::compile(
                &Scratch::default(),
                &format!("{block}modreg::builtin!(Maths);"),
            )
            .ok();
        } else {
            assert!(
                matches!(language, "text" | "ini" | "sh"),
                "{page}: a block of {language} that nothing runs"
            );
        }
    }
    count
}

#[test]
fn the_readme_works() {
    assert!(follow("README.md", root()) >= 3);
}

#[test]
fn every_page_of_the_docs_works() {
    let pages = root()
        .join("docs")
        .read_dir()
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().to_str().unwrap()));
    let readers: Vec<_> = pages
        .filter(|page| page != FIRMWARE)
        .map(|page| std::thread::spawn(move || follow(&page, &Scratch::default().0)))
        .collect();
    // Every page is followed to its end before the failure of one counts.
    let counts: Vec<_> = readers.into_iter().map(|reader| reader.join()).collect();
    assert!(counts.into_iter().map(Result::unwrap).sum::<usize>() >= 20);
}

#[test]
#[ignore = "--all: builds Embassy from nothing"]
fn the_firmware_guide_works() {
    assert_eq!(follow(FIRMWARE, &Scratch::default().0), 4);
}

/// The anchor that a heading gets.
fn anchor(heading: &str) -> String {
    let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let words = String::from_iter(heading.trim_start_matches('#').trim().chars().filter(kept));
    words.to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_of_the_manual_leads_somewhere_and_the_readme_names_every_page() {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let docs = root().join("docs").read_dir().unwrap();
    let docs = Vec::from_iter(docs.map(|entry| entry.unwrap().path()));
    let others = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root().join(name));
    let mut broken = Vec::new();
    for page in docs.iter().chain(&others) {
        let text = read(page);
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains([':', ' '])) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_heading = |line: &str| line.starts_with('#') && anchor(line) == part;
            if !target.exists() || !part.is_empty() && !read(&target).lines().any(is_heading) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    for page in docs {
        let name = page.file_name().unwrap().display();
        assert_has!(read(&others[0]), &format!("(docs/{name})"));
    }
}
