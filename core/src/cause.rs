//! Every way in which the engine can fail, with its kind and its wording.
//!
//! Each `{}` stands for a subject. A program links only the wordings of the causes that it can raise,
//! and with defmt on bare metal none of them: see `interned.rs`.

use crate::error::ErrorKind;

macro_rules! causes {
    ($($name:ident: $kind:ident, $wording:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Cause { $($name,)* }

        impl Cause {
            /// Only for constants: at run time it would link every wording.
            pub(crate) const fn kind_and_wording(self) -> (ErrorKind, &'static str) {
                match self { $(Self::$name => (ErrorKind::$kind, $wording),)* }
            }

            /// Likewise. The function gives the wording's place in defmt's table.
            #[cfg(interned_wording)]
            pub(crate) const fn interned(self) -> fn() -> defmt::Str {
                match self { $(Self::$name => || defmt::intern!($wording),)* }
            }
        }
    };
}

causes! {
    // Notes and entries
    OldBuiltIn: Unsupported, "rebuild the built-ins in C with this modreg.h";
    BadEntry: Invalid, "its entry has {}";
    CallbackCount: Invalid, "{}: its entry has {} callbacks, but its note declares {}";
    NullCallback: Invalid, "{}: its entry has a null callback";
    EntryDisagrees: Invalid, "its entry does not agree with its note";
    ForeignNote: Invalid, "its note is in another registry's memory";
    UnreadableNote: Invalid, "its note is cut short, over 64 KiB or not UTF-8";
    NoRoomForIndex: Full, "no room for the index of its note";
    OtherAbi: Unsupported, "needs ABI {}, but this host has ABI {}: rebuild it or update the host";
    BadRecord: Invalid, "{}: {}: \"{}\"";
    BadSettingType: Invalid, "{}.{}: declared with \"{}\": expected a type of bool, int, int(MIN, MAX), size, double, text, path or choice(A, B)";
    BadSettingFlags: Invalid, "{}.{}: declared with \"{}\": expected the flags runtime and secret";

    // Finding add-ons
    NoSource: Unsupported, "{}: this build cannot load any add-ons";
    NoAddon: NotFound, "{}: no such add-on";
    FileClosed: NotFound, "its file was closed";
    FileGone: NotFound, "its file is gone";
    BelowMinVersion: Denied, "version \"{}\" is below min_version = {}";
    HoldsOtherModule: Invalid, "{}: holds the module {}";
    Renamed: Invalid, "{}: holds {}, not {}";
    NameOfFileTaken: NameTaken, "{}: the name {} is taken by {}";
    BuiltInTwice: NameTaken, "{} is built in twice, as {} and as {}: rename or remove one";
    NameTaken: NameTaken, "the name {} is taken by {}";
    KeyNeedsAddon: Denied, "{} is built in, and {} takes only an add-on";
    BuiltIn: Denied, "{} is built in, and can be neither unloaded nor reloaded";

    // Starting and stopping
    Conflict: Dependency, "{}: conflicts with {}";
    MissingPart: Unsupported, "{}: needs {}, which this host leaves out";
    Needs: Dependency, "{}: needs {}";
    MissingDependency: NotFound, "no such module";
    OutOfRange: Dependency, "version {} is not {}";
    Cycle: Dependency, "{}: dependency cycle: {}";
    DependencyUnloaded: Busy, "it is to be unloaded";
    StartedAndUnloaded: Arguments, "{}: cannot be both started and unloaded";
    StillUsed: Busy, "{}: still used by{}: unload those first";
    ObjectsInUse: Busy, "objects are in use:{}: drop them first";
    TooManyStarts: Full, "{}: modules have started too often: restart the program";
    NoRoomForHandover: Full, "raise `arena` in the storage";
    WindingDown: Waiting, "it waits for pending calls and drain hooks: try again when they are over";
    Unchangeable: Busy, "the registry has ended, or a callback of the host panicked while it was being changed";
    InsideCall: Busy, "busy: not possible inside a call";
    InsideRequest: Busy, "busy: end the open request first";

    // Values that the host gives
    NotGiven: NotFound, "no value {}.{}: call Registry::give, which serves built-ins only";
    GivenOtherType: Arguments, "{}: given as another type: name the same one in give and take";
    GivenInUse: Busy, "{}: the value has an owner, which must drop it first";
    GivenTwice: NameTaken, "{} has been given a value already";

    // Configuration and settings
    BadValue: Setting, "{}: expected {}";
    BadSetting: Setting, "{}.{} = \"{}\"{}: expected {}";
    FileProblem: Setting, "{}: {}";
    UnknownKey: NotFound, "unknown key {}";
    UnknownSetting: NotFound, "unknown key {}.{}";
    NoSection: NotFound, "unknown key {}: there is no [{}]";
    BadInstanceKey: NotFound, "unknown key {}: an instance is [MODULE.CLASS:NAME]";
    HiddenHostKey: Setting, "{} is the host's key, even in a section: write {} for the setting, or put the host's first";
    MinVersionOfNothing: Setting, "min_version = {}: no module or file has that name";
    NotALogger: Setting, "logger = {}: expected an instance or class of the kind logger";
    NotASetting: Setting, "{}: expected MODULE.SETTING; the host's keys change only in the file";
    FixedSetting: Denied, "{} can only be set in the configuration file";
    SettingsOfRequest: Busy, "end the request that has changed settings first";
    NoRequestToSet: Busy, "{}: needs an open request and a running module";
    SavedValueRefused: Setting, "a saved value was refused";
    SavedPassedOver: Setting, "the saved {} is passed over";
    SavedForLater: Setting, "it was saved for the later version {}";

    // Calls
    NoModule: NotFound, "no module {}";
    NoFunction: NotFound, "{} has no function {}";
    NotAFunctionName: NotFound, "{}: expected MODULE.FUNCTION";
    NotRunning: NotRunning, "{} is not running";
    OnlyOnMainThread: WrongThread, "{} is {}, so only the registry's thread can call it";
    NotThreadSafe: WrongThread, "{} has not opted into threads";
    NotOnWorker: WrongThread, "only the registry's thread has events and instances";
    StaleFunction: Stale, "the function's module has stopped since it was bound, or is another registry's: bind it again";
    ArgumentCount: Arguments, "wrong number of arguments ({}) for {}";
    ArgumentType: Arguments, "{} must be {}, not {}";
    ArgumentInBuffer: Arguments, "an argument lies in the buffer for the result: use another buffer";
    WrongResult: Failed, "{} returned {}, but declares {}";
    WrongBackendResult: Failed, "returned {}, but declares {}";
    ResultTooLarge: BufferTooSmall, "{} ran, but its result needs {} bytes and the buffer has {}";
    BareStatus: Failed, "failed with code {}{}";
    TooDeep: TooDeep, "calls and events nest more than {} deep: is there a loop?";
    BoundMethod: Arguments, "{}: a method cannot be bound with types: call it by name";
    BoundDeferred: Arguments, "{}: a deferred function cannot be bound: call it by name, or start it";
    BoundTypes: Arguments, "{}: cannot be bound with these types: it is {}";
    RequestOpen: Busy, "a request is already open";
    NoRequest: Busy, "no request is open";
    UnknownQuery: Unsupported, "no answer to that query here";
    NoFolders: Unsupported, "this host gives modules no folders: it has not called set_folders";

    // Overrides
    OverrideTooLate: Denied, "overrides are installed in startup only";
    OverrideNotAllowed: Denied, "may not override {}: add allow_override = {}";
    NoOverride: NotFound, "declares no override {}";
    OverrideOfDeferred: Unsupported, "{} is deferred, and cannot be overridden";
    OverrideTypes: Arguments, "{} cannot override {}, which is {}";
    OverrideResult: Failed, "{} returned {}, not {}";
    NotAnOverride: Denied, "only an override has a function beneath it";

    // Objects
    NoClass: NotFound, "{} has no class {}";
    NotAClassName: NotFound, "{}: expected MODULE.CLASS";
    NoInstance: NotFound, "no instance {}";
    NoMethod: NotFound, "{} has no method {}{}";
    NoResourceType: NotFound, "{} has no resource type {}";
    BadInstanceName: Setting, "a name is 1 to 31 of a-z, 0-9 and _";
    InstanceNameTaken: NameTaken, "a module has that name";
    UnknownKind: Unsupported, "this host has no kind {}: define it with class_kind";
    KindLacksMethod: Invalid, "a {} needs the method {}, not deferred";
    NoRequestForObject: Busy, "no request is open to make the object for";
    SettingWithoutKey: Arguments, "{}: settings need keys";
    SettingTooLong: Setting, "{}.{}: expected at most {} bytes of UTF-8";
    ForeignResource: Denied, "{}: only {} can make this resource";
    InstanceDropped: Denied, "{} is a configured instance, which ends with its module";
    StaleObject: Stale, "the handle's object has ended, or belongs to another thread or registry";
    ObjectEnding: Stale, "the object is ending";
    ForeignHandle: Arguments, "the handle is of a {}, not of this module's {}";
    WrongClass: Arguments, "must be {} {}, not a {}";

    // Events
    NoPlatform: Unsupported, "this host runs no timers or watches: it has set no platform";
    NoDoorbell: Unsupported, "this host has no doorbell for wakes";
    NoMailbox: Unsupported, "{}: waits for a wake, but the platform has no open mailbox";
    NoListener: Arguments, "that service needs a listener";
    BadTopic: Arguments, "a topic is 1 to {} visible ASCII characters; only a pattern may end in *";
    EventsLost: Full, "{} events on {} were lost";
    EventQueueFull: Full, "a subscriber's queue has no room for the event, so only the others heard it";
    CannotSleep: Unsupported, "this host's platform cannot wait";

    // Pending calls
    NoDeferredPart: Unsupported, "this host leaves deferred calls out";
    NotDeferred: Denied, "only a handler that is declared deferred takes a reply token, and only once";
    StateAlignment: Arguments, "state is aligned to at most 4096";
    ModuleStopping: NotRunning, "the module is stopping";
    CalleeWindingDown: Busy, "it is about to stop, and takes no further deferred calls";
    WaitOnWorker: WrongThread, "it is deferred, so only the registry's thread can call it";
    WaitInCallback: Busy, "it is deferred, and a callback cannot wait: await it in a task, or start it with start_call";
    WaitWithoutSleep: Unsupported, "it is deferred, and this host's platform cannot wait: use start_call";
    StaleCall: Stale, "that call or subscription has ended";
    ForeignCall: Denied, "that is not this caller's call";
    CancelledByCaller: Cancelled, "{}: cancelled by its caller";
    CancelledByStop: Cancelled, "{}: cancelled, since its module or object stopped first";
    DeadlinePassed: TimedOut, "{}: no answer before the deadline";
    DescriptorLost: Full, "it ran, but a descriptor in its result is not open, or the host has none free: it holds at most {} for results that are not released";
    NoDescriptors: Unsupported, "it ran, but this host has no Reactor, and so cannot hold a descriptor";
    NothingToBorrow: Full, "too many large values or descriptors are waiting, or a descriptor is not open: try again";
    NoLoanForResult: Full, "{}: it ran, but too many large values or descriptors are waiting for its result to be kept, or a descriptor is not open";
    CallsBorrowTooMuch: Full, "the pending calls of its module hold 64 MiB or 128 descriptors: try again";
    NoRoomInMailbox: Full, "it ran, but there was no room for its result";
    NoRoomForResult: Full, "{}: it ran, but the arena has no room for its result: raise `arena` in the storage";
    NoRoomForFailure: Failed, "{}: it failed, and the arena has no room for the cause";

    // Capacities
    ArenaFull: Full, "the arena of {} bytes has no room for {} more: raise `arena` in the storage";
    NoRoomForReason: Full, "{}: did not start, and the arena is full: raise `arena` in the storage";
    ModulesFull: Full, "{}: the table of {} modules is full: raise MAX_EXT_NUM or `modules`";
    FunctionsFull: Full, "the table of {} functions has no room for {} more: raise `functions` in the storage";
    ObjectsFull: Full, "the table of {} objects is full: raise `objects` in the storage";
    ListenersFull: Full, "the table of {} listeners is full: raise `listeners` in the storage";
    WakesFull: Full, "all {} wake handles are in use";
    JobsFull: Full, "{} calls and tasks are pending, which is the most";
    TooManyCalls: Full, "{} calls of its module are pending, which is the most";
    CallsTooLarge: Full, "the pending calls of its module take a quarter of the arena: raise `arena` in the storage";
    CapacityTooLarge: Full, "a table holds at most 32767 rows, and the arena 1 GiB";
    MemoryTooSmall: Full, "these capacities need {} bytes, not {}";
    WorkerTooSmall: Full, "the worker's storage needs MODULES of {} or more";

    // A message that a module, a source or a platform gave, or that was kept from an earlier failure
    Quoted: Failed, "{}";
}
