//! Random dependency graphs and random sequences of operations, against a simple model.
//!
//! Add-ons come from memory here, so that thousands of graphs take seconds. Files are tested in `tests/`.

use modreg::abi::{self, Handler, RawContext, RawEntry, RawResult, RawValue};
use modreg::{
    Candidate, Code, Error, Lifetime, Opening, Query, Registry, Source, State, Storage, Value,
    error,
};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

const COUNT: usize = 7;

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }
}

#[derive(Default)]
struct World {
    /// For each module, the hook that fails, if any.
    failing: [Option<usize>; COUNT],
    /// For each module, how many of each kind of state are alive: shared, local and objects.
    alive: [[i32; 3]; COUNT],
    targets: [Option<usize>; COUNT],
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
}

unsafe fn index(context: *const RawContext) -> usize {
    let mut name = RawValue::NULL;
    unsafe {
        ((*(*context).host).query)(context, abi::QUERY_NAME, &mut name);
        Value::from_raw(name).as_str().unwrap()[1..]
            .parse()
            .unwrap()
    }
}

unsafe extern "C" fn construct<const KIND: usize>(
    context: *const RawContext,
    _: *const RawValue,
    _: u32,
    _: *mut RawResult,
) -> i32 {
    let me = unsafe { index(context) };
    if let (0, Some(target)) = (KIND, WORLD.with_borrow(|world| world.targets[me])) {
        let target = format!("m{target}.f");
        let install = unsafe { (*(*context).host).overrides.unwrap().install };
        assert_eq!(
            unsafe {
                install(
                    context,
                    target.as_ptr(),
                    target.len() as u32,
                    "o".as_ptr(),
                    1,
                )
            },
            0
        );
    }
    WORLD.with_borrow_mut(|world| {
        let fails = world.failing[me] == Some(KIND);
        world.alive[me][KIND] += i32::from(!fails);
        i32::from(fails)
    })
}

unsafe extern "C" fn destroy<const KIND: usize>(
    context: *const RawContext,
    _: *const RawValue,
    _: u32,
    _: *mut RawResult,
) -> i32 {
    let me = unsafe { index(context) };
    WORLD.with_borrow_mut(|world| {
        world.alive[me][KIND] -= 1;
        assert!(
            world.alive[me][KIND] >= 0
                && (KIND == 2 || world.alive[me][KIND + 1..].iter().all(|&count| count == 0))
        );
    });
    0
}

/// Gives one bit for its own module, and as an override, those from beneath it too.
unsafe extern "C" fn bits<const OVER: bool>(
    context: *const RawContext,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    unsafe {
        let mut inner = RawResult {
            value: RawValue::NULL,
            buffer: std::ptr::null_mut(),
            capacity: 0,
            used: 0,
        };
        if OVER {
            assert_eq!(
                ((*(*context).host).overrides.unwrap().call_next)(context, args, count, &mut inner),
                0
            );
        }
        (&raw mut (*result).value).write(RawValue::scalar(
            abi::LONG,
            inner.value.data.integer | 1 << index(context),
        ));
    }
    0
}

const CALLBACKS: [Option<Handler>; 8] = [
    Some(construct::<0>),
    Some(destroy::<0>),
    Some(construct::<1>),
    Some(destroy::<1>),
    Some(bits::<false>),
    Some(construct::<2>),
    Some(destroy::<2>),
    Some(bits::<true>),
];

#[derive(Debug, Default)]
struct Plan {
    requires: Vec<usize>,
    optional: Vec<usize>,
    /// It asks for a version that does not exist.
    picky: bool,
    target: Option<usize>,
}

struct Shelf {
    notes: Vec<Vec<u8>>,
    entries: Vec<RawEntry>,
    tokens: Cell<i32>,
}

impl Shelf {
    fn new(plans: &[Plan]) -> Self {
        let note = |(me, plan): (usize, &Plan)| {
            let range = if plan.picky { ">1.10" } else { ">1.9" };
            let needs = plan
                .requires
                .iter()
                .map(|other| format!("Rm{other} {range}\0"))
                .chain(plan.optional.iter().map(|other| format!("Wm{other}\0")));
            let over = if plan.target.is_some() {
                "Oo() -> l\0"
            } else {
                ""
            };
            let hooks = "Hstartup\0Hshutdown\0Hlocal_startup\0Hlocal_shutdown\0Ff() -> l\0Cc\0Hconstructor\0Hdestructor\0";
            let words = [16u32, 1, 0, 3, 24, 8, 100, 32, 5, 1]
                .into_iter()
                .flat_map(u32::to_ne_bytes);
            words
                .chain(
                    format!("Nm{me}\0V1.10\0{}{hooks}{over}", needs.collect::<String>())
                        .into_bytes(),
                )
                .collect::<Vec<u8>>()
        };
        let notes: Vec<Vec<u8>> = plans.iter().enumerate().map(note).collect();
        let entry = |(note, plan): (&Vec<u8>, &Plan)| RawEntry {
            magic: abi::MAGIC,
            size: size_of::<RawEntry>() as u32,
            abi: 1,
            note_size: note.len() as u32,
            note: note.as_ptr(),
            callbacks: const { &CALLBACKS }.as_ptr(),
            callback_count: 7 + u32::from(plan.target.is_some()),
        };
        Self {
            entries: notes.iter().zip(plans).map(entry).collect(),
            notes,
            tokens: Cell::new(0),
        }
    }
}

unsafe impl Source for Shelf {
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error> {
        let token: usize = query.request[1..].parse().unwrap();
        let copy = |bytes: &[u8]| {
            query
                .config
                .buffer(bytes.len())
                .map(|mut buffer| (buffer.copy_from_slice(bytes), buffer).1)
        };
        let note = self.notes.get(token).ok_or(error!(NotFound, "absent"))?;
        if query.attempt > 0 {
            return Ok(None);
        }
        self.tokens.set(self.tokens.get() + 1);
        Ok(Some(Candidate {
            token: token as u16,
            origin: copy(b"memory")?,
            note: copy(note)?,
            alias: None,
            requires: copy(b"")?,
        }))
    }

    fn open(&self, opening: Opening<'_>) -> Result<Code, Error> {
        Ok(Code::Entry(&self.entries[usize::from(opening.token)]))
    }

    unsafe fn release(&self, _: u16, _: bool) {
        self.tokens.set(self.tokens.get() - 1);
    }
}

fn plans(random: &mut Random) -> Vec<Plan> {
    let plan = |me: usize| {
        let mut plan = Plan {
            picky: random.below(25) == 0,
            ..Plan::default()
        };
        for other in 0..=COUNT {
            // Mostly downwards, so that not every graph has a cycle. The last one does not exist.
            match random.below(if other < me { 5 } else { 50 }) {
                0 => plan.requires.push(other),
                1 | 2 if other != me => plan.optional.push(other),
                _ => {}
            }
        }
        plan.target = plan
            .requires
            .first()
            .copied()
            .filter(|_| random.below(2) == 0);
        plan
    };
    (0..COUNT).map(plan).collect()
}

/// The modules that can run, given those that do.
fn able(plans: &[Plan], running: &BTreeSet<usize>) -> BTreeSet<usize> {
    let (mut able, failing) = (running.clone(), WORLD.with_borrow(|world| world.failing));
    for me in (0..COUNT * COUNT).map(|turn| turn % COUNT) {
        let plan = &plans[me];
        if !matches!(failing[me], Some(0 | 1))
            && plan
                .requires
                .iter()
                .all(|other| able.contains(other) && !plan.picky)
        {
            able.insert(me);
        }
    }
    able
}

fn order(registry: &Registry<'_>) -> Vec<usize> {
    registry
        .modules()
        .filter(|module| module.state() == State::Running)
        .map(|module| module.name()[1..].parse().unwrap())
        .collect()
}

fn check_invariants(registry: &Registry<'_>, plans: &[Plan]) {
    let order = order(registry);
    for (me, plan) in plans.iter().enumerate() {
        let place = order.iter().position(|&other| other == me);
        assert_eq!(
            WORLD.with_borrow(|world| world.alive[me])[..2],
            [i32::from(place.is_some()); 2]
        );
        assert!(place.is_none_or(|place| {
            plan.requires
                .iter()
                .all(|other| order[..place].contains(other))
        }));
        let expected = order
            .iter()
            .filter(|&&other| other == me || plans[other].target == Some(me))
            .map(|other| 1 << other)
            .sum();
        let called = registry
            .bind::<(), i64>(&format!("m{me}.f"))
            .and_then(|bound| bound.call(()));
        assert_eq!(called.ok(), place.map(|_| expected));
    }
    assert!(
        registry
            .modules()
            .all(|module| module.state() == State::Running || !module.reason().is_empty())
    );
}

fn with_registry<T>(plans: &[Plan], work: impl FnOnce(&mut Registry<'_>) -> T) -> T {
    let (shelf, mut storage) = (
        Shelf::new(plans),
        Storage::<COUNT, COUNT, 32_768, 64, 0>::new(),
    );
    WORLD.with_borrow_mut(|world| world.targets = std::array::from_fn(|me| plans[me].target));
    let result = Registry::scope(&mut storage, &modreg::Parts::ALL, |registry| {
        registry.set_source(&shelf);
        (0..COUNT).for_each(|me| {
            registry
                .configure("allow_override", &format!("m{me}"))
                .unwrap()
        });
        work(registry)
    });
    assert_eq!(
        (WORLD.with_borrow(|world| world.alive), shelf.tokens.get()),
        ([[0; 3]; COUNT], 0)
    );
    result
}

fn some_failure(random: &mut Random) -> Option<usize> {
    Some(random.below(24)).filter(|&kind| kind < 3)
}

#[test]
fn a_start_runs_exactly_what_can_run_in_one_order() {
    for seed in 0..1500 {
        let mut random = Random(seed);
        let plans = plans(&mut random);
        WORLD.with_borrow_mut(|world| {
            world.failing = std::array::from_fn(|_| some_failure(&mut random))
        });
        let mut wanted: Vec<usize> = (0..COUNT).filter(|_| random.below(2) == 0).collect();
        let mut reached: BTreeSet<usize> = wanted.iter().copied().collect();
        (0..COUNT).for_each(|_| {
            reached.extend(
                reached
                    .clone()
                    .iter()
                    .filter(|&&me| me < COUNT)
                    .flat_map(|&me| &plans[me].requires),
            )
        });
        let orders = [(); 3].map(|()| {
            (0..wanted.len()).for_each(|at| wanted.swap(at, random.below(at + 1)));
            with_registry(&plans, |registry| {
                wanted
                    .iter()
                    .for_each(|me| registry.configure("extension", &format!("m{me}")).unwrap());
                registry.start().unwrap();
                check_invariants(registry, &plans);
                order(registry)
            })
        });
        assert!(
            orders[0] == orders[1] && orders[1] == orders[2],
            "seed {seed}: {orders:?}"
        );
        assert_eq!(
            orders[0].iter().copied().collect::<BTreeSet<_>>(),
            &able(&plans, &BTreeSet::new()) & &reached,
            "seed {seed}: {plans:?}"
        );
    }
}

#[test]
fn any_sequence_of_operations_agrees_with_the_model() {
    for seed in 0..400 {
        let mut random = Random(seed);
        let plans = plans(&mut random);
        WORLD.with_borrow_mut(|world| world.failing = [None; COUNT]);
        with_registry(&plans, |registry| {
            let (empty, mut objects) = (registry.usage().collect::<Vec<_>>(), Vec::new());
            for step in 0..60 {
                let (me, before) = (random.below(COUNT), order(registry));
                let (name, running, context) = (
                    format!("m{me}"),
                    before.iter().copied().collect::<BTreeSet<_>>(),
                    format!("seed {seed}, step {step}"),
                );
                let needs = |user: usize, used| {
                    plans[user].requires.contains(&used) || plans[user].optional.contains(&used)
                };
                let used = before
                    .iter()
                    .skip_while(|&&other| other != me)
                    .skip(1)
                    .any(|&user| needs(user, me));
                let held = objects.iter().any(|(owner, _)| *owner == me);
                match random.below(8) {
                    0..=2 => {
                        let can = able(&plans, &running).contains(&me);
                        assert_eq!(registry.load(&name).is_ok(), can, "{context}");
                        assert!(
                            order(registry).starts_with(&before)
                                && order(registry).contains(&me) == can,
                            "{context}"
                        );
                    }
                    3 => {
                        let can = registry.module(&name).is_ok() && !used && !held;
                        assert_eq!(registry.unload(&name).is_ok(), can, "{context}");
                        assert_eq!(
                            order(registry),
                            before
                                .iter()
                                .copied()
                                .filter(|&other| other != me || !can)
                                .collect::<Vec<_>>()
                        );
                    }
                    4 if running.contains(&me) => {
                        let healthy = WORLD.with_borrow(|world| {
                            running.iter().all(|&other| world.failing[other].is_none())
                        });
                        let bound = registry.bind::<(), i64>(&format!("{name}.f")).unwrap();
                        let reloaded = registry.reload(&name).is_ok();
                        assert!(
                            if reloaded {
                                !held && bound.call(()).is_err()
                            } else {
                                !healthy || !objects.is_empty()
                            },
                            "{context}"
                        );
                        assert!(
                            !(reloaded || healthy)
                                || running.iter().all(|other| order(registry).contains(other)),
                            "{context}"
                        );
                    }
                    5 => WORLD.with_borrow_mut(|world| {
                        world.failing[me] =
                            some_failure(&mut Random(random.below(1000) as u64 * 7919))
                    }),
                    6 => {
                        let made = registry.create(&format!("{name}.c"), &[], Lifetime::Lasting);
                        assert_eq!(
                            made.is_ok(),
                            running.contains(&me)
                                && WORLD.with_borrow(|world| world.failing[me] != Some(2))
                        );
                        objects.extend(made.map(|handle| (me, handle)));
                    }
                    _ => objects.drain(..).for_each(|(_, handle)| {
                        assert!(
                            registry.release(handle).is_ok() && registry.release(handle).is_err()
                        )
                    }),
                }
                check_invariants(registry, &plans);
            }
            registry.stop().unwrap();
            (0..COUNT).for_each(|me| _ = registry.unload(&format!("m{me}")));
            assert_eq!(registry.usage().collect::<Vec<_>>(), empty, "seed {seed}");
        });
    }
}
