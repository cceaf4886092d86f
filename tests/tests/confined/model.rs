//! The broker's decisions on random trees, grants and calls, against a plain statement of its rules.
//!
//! The model leaves paths to the kernel, through `canonicalize`, and so shares no code with the broker.

use crate::*;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

const NAMES: [&str; 4] = ["a", "b", "ab", "c"];
/// So deep in the test's folder that no `..` of a link or a path leaves that.
const TOP: &str = "1/2/3/4/5/6/7/8/9/10/11/12/top";

/// The inode, mode and size of each path, and the text of a link.
type Tree = BTreeMap<PathBuf, (u64, u32, u64, Option<PathBuf>)>;

fn read_tree(path: &Path, tree: &mut Tree) {
    let status = fs::symlink_metadata(path).unwrap();
    tree.insert(
        path.into(),
        (
            status.ino(),
            status.mode(),
            status.len(),
            fs::read_link(path).ok(),
        ),
    );
    if status.is_dir() {
        fs::read_dir(path)
            .unwrap()
            .for_each(|entry| read_tree(&entry.unwrap().path(), tree));
    }
}

/// Where a path's last name is, without following that.
fn entry(path: &Path) -> Option<PathBuf> {
    let folder = path
        .parent()?
        .canonicalize()
        .ok()
        .filter(|folder| folder.is_dir())?;
    Some(folder.join(path.file_name()?))
}

/// Where a path leads, even if nothing is there.
fn lead(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        if let Ok(real) = path.canonicalize() {
            return Some(real);
        }
        let real = entry(&path)?;
        match fs::read_link(&real) {
            Ok(text) => path = real.parent()?.join(text),
            Err(_) => return Some(real),
        }
    }
    None
}

/// The folder of each link that is followed on a path which leads somewhere.
fn folders_of_links(path: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for link in path.ancestors().filter_map(entry) {
        if let Ok(text) = fs::read_link(&link) {
            let folder = link.parent().unwrap();
            folders.extend(folders_of_links(&folder.join(text)));
            folders.push(folder.into());
        }
    }
    folders
}

fn leads_down(text: &Path) -> bool {
    text.components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
enum Verdict {
    Never,
    /// An owner's link leads there, but the path does not pass that link. The broker may not know of it.
    Maybe,
    Always,
}

struct Model {
    top: PathBuf,
    /// Each path, and whether it may be written.
    grants: Vec<(PathBuf, bool)>,
    tree: Tree,
}

impl Model {
    /// Where those `write` grants lead that hold a link of this path. The add-on has the links' user.
    fn writable_around_links(&self, path: &Path) -> Vec<PathBuf> {
        let folders = folders_of_links(path);
        let writable = self.grants.iter().filter(|grant| grant.1);
        writable
            .filter_map(|grant| lead(&grant.0))
            .filter(|top| folders.iter().any(|folder| folder.starts_with(top)))
            .collect()
    }

    /// Where a grant leads, unless a link takes it out of a folder that the add-on may write.
    fn top_of(&self, grant: &Path) -> Option<PathBuf> {
        let top = lead(grant)?;
        let around = self.writable_around_links(grant);
        let stays_inside = around.iter().all(|folder| top.starts_with(folder));
        stays_inside.then_some(top)
    }

    /// For `real`, which the add-on reaches by `path`.
    fn judge(&self, path: &Path, real: &Path, writes: bool) -> Verdict {
        let grants = self.grants.iter().filter(|grant| grant.1 || !writes);
        let tops: Vec<_> = grants.filter_map(|grant| self.top_of(&grant.0)).collect();
        let is_granted = |real: &Path| tops.iter().any(|top| real.starts_with(top));
        let by_link = self.tree.iter().filter_map(|(link, file)| {
            let extends = !leads_down(file.3.as_ref()?)
                && is_granted(link.parent()?)
                && real.starts_with(lead(link)?)
                && self.writable_around_links(link).is_empty();
            let is_passed = path
                .ancestors()
                .any(|start| entry(start).as_ref() == Some(link));
            // A call on a name does not follow it.
            let is_followed =
                entry(path).as_ref() != Some(link) || lead(path).as_deref() == Some(real);
            extends.then_some(if is_passed && is_followed {
                Verdict::Always
            } else {
                Verdict::Maybe
            })
        });
        match is_granted(real) {
            true => Verdict::Always,
            false => by_link.max().unwrap_or(Verdict::Never),
        }
    }

    fn file(&self, path: &Path, writes: bool) -> Option<Verdict> {
        Some(self.judge(path, &lead(path)?, writes))
    }

    fn folder_of(&self, path: &Path) -> Option<Verdict> {
        Some(self.judge(path.parent()?, entry(path)?.parent()?, true))
    }

    /// Whether the file at `from` may get the name `to`, as far as links go.
    fn may_move(&self, from: &Path, to: &Path) -> Option<Verdict> {
        let from = entry(from)?;
        let mut texts = self
            .tree
            .iter()
            .filter(|file| file.0.starts_with(&from))
            .filter_map(|file| file.1.3.as_ref());
        let is_harmless =
            from.parent() == entry(to)?.parent() || texts.all(|text| leads_down(text));
        Some(if is_harmless {
            Verdict::Always
        } else {
            Verdict::Never
        })
    }

    /// `None` if a path leads nowhere.
    fn verdict(&self, verb: &str, a: &str, b: &str) -> Option<Verdict> {
        let first = &self.top.join(a);
        let second = &self.top.join(b);
        match verb {
            "read" => self.file(first, false),
            "write" | "empty" | "chmod" | "create" => self.file(first, true),
            "mkdir" => Some(self.judge(first.parent()?, &entry(first)?, true)),
            "remove" => self.folder_of(first),
            "symlink" => {
                let is_inside = leads_down(a.as_ref())
                    || Path::new(a)
                        .strip_prefix(entry(second)?.parent()?)
                        .is_ok_and(leads_down);
                match is_inside {
                    true => self.folder_of(second),
                    false => Some(Verdict::Never),
                }
            }
            _ => {
                let source = match verb {
                    "link" => self.judge(first.parent()?, &entry(first)?, true),
                    _ => self.folder_of(first)?,
                };
                Some(
                    source
                        .min(self.folder_of(second)?)
                        .min(self.may_move(first, second)?),
                )
            }
        }
    }
}

/// A path from the top. Most go by what is there.
fn some_path(random: &mut Random, top: &Path) -> String {
    let mut path = String::from(random.pick(&NAMES));
    while path.len() < 14 && top.join(&path).is_dir() && random.below(5) > 0 {
        path += random.pick(&["/", "/", "/", "/", "//", "/./", "/../"]);
        path += random.pick(&NAMES);
    }
    match random.below(4) {
        0 => format!("{}/{path}", top.display()),
        _ => path,
    }
}

fn grow(random: &mut Random, top: &Path, folder: &Path, depth: usize) {
    fs::create_dir_all(folder).unwrap();
    for name in NAMES {
        let path = folder.join(name);
        let elsewhere = [random.pick(&NAMES), random.pick(&NAMES)][..1 + random.below(2)].join("/");
        match random.below(9) {
            kind if kind < [8, 4, 2, 0][depth] => grow(random, top, &path, depth + 1),
            ..5 => fs::write(path, "text").unwrap(),
            5 | 6 => {
                let start = [top.into(), "../".repeat(depth).into(), PathBuf::new()];
                symlink(start[random.below(3)].join(elsewhere), path).unwrap();
            }
            _ => {}
        }
    }
}

/// Gives how many calls were allowed, and how many denied.
fn try_seed(scratch: &Scratch, seed: u64) -> [usize; 2] {
    const VERBS: [&str; 11] = [
        "read", "read", "write", "empty", "create", "chmod", "mkdir", "remove", "rename", "link",
        "symlink",
    ];
    let random = &mut Random(seed);
    let world = scratch.0.join(format!("world-{seed}"));
    let top = world.join(TOP);
    grow(random, &top, &top, 0);
    let mut grant = |may_write| {
        let names = [random.pick(&NAMES), random.pick(&NAMES)];
        (top.join(names[..1 + random.below(2)].join("/")), may_write)
    };
    let grants = vec![grant(true), grant(true), grant(false)];
    let line = |(path, may_write): &(PathBuf, bool)| {
        format!(
            "{} = {}\n",
            ["read", "write"][usize::from(*may_write)],
            path.display()
        )
    };
    let mut shell = start(scratch, &grants.iter().map(line).collect::<String>());
    assert_eq!(attempt(&mut shell, &format!("chdir {}", top.display())), 0);
    let mut model = Model {
        top,
        grants,
        tree: Tree::new(),
    };
    read_tree(&world, &mut model.tree);
    let mut counts = [0; 2];
    for _ in 0..150 {
        let verb = random.pick(&VERBS);
        let [a, b] = [(); 2].map(|()| some_path(random, &model.top));
        let verdict = model.verdict(verb, &a, &b).unwrap_or(Verdict::Never);
        let outcome = attempt(&mut shell, &format!("{verb} {a} {b}"));
        let before = std::mem::take(&mut model.tree);
        read_tree(&world, &mut model.tree);
        let context = || {
            format!(
                "seed {seed}: {verb} {a} {b} gave {outcome} under {:?} in {before:#?}",
                model.grants
            )
        };
        let is_denied = matches!(outcome, EACCES | EXDEV) || (verb, outcome) == ("chmod", EPERM);
        match verdict {
            Verdict::Never => assert!(outcome < 0 && model.tree == before, "{}", context()),
            Verdict::Maybe => {}
            Verdict::Always => assert!(!is_denied, "{}", context()),
        }
        if outcome > 0 {
            assert_eq!(
                outcome as u64,
                fs::metadata(model.top.join(&a)).unwrap().ino(),
                "{}",
                context()
            );
        } else if verb == "read" && !is_denied {
            let error = fs::File::open(model.top.join(&a)).unwrap_err();
            assert_eq!(error.raw_os_error(), Some(-outcome as i32), "{}", context());
        }
        counts[0] += usize::from(outcome >= 0);
        counts[1] += usize::from(is_denied);
    }
    counts
}

fn try_seeds(seeds: std::ops::Range<u64>) {
    let scratch = Scratch::default();
    let counts: Vec<_> = seeds.map(|seed| try_seed(&scratch, seed)).collect();
    for kind in 0..2 {
        let total: usize = counts.iter().map(|count| count[kind]).sum();
        assert!(
            total > 10 * counts.len(),
            "too few calls of a kind: {counts:?}"
        );
    }
}

#[test]
fn the_broker_decides_as_the_rules_say() {
    try_seeds(0..12);
}

#[test]
#[ignore = "--all: makes 45,000 calls"]
fn the_same_holds_for_many_more_trees() {
    try_seeds(12..312);
}
