//! The rules that cases check, as a failure names them. `docs/contract.md` has them in full.

use std::fmt;

/// One sentence of the contract, or of the Safety section of `DeviceGuardImpl`.
#[derive(Clone, Copy)]
pub(crate) struct Rule {
    /// `None` for a line of the Safety section that the contract does not repeat.
    number: Option<u8>,
    text: &'static str,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            Some(number) => write!(f, "rule {number} of the contract: {}", self.text),
            None => write!(f, "the Safety section of `DeviceGuardImpl`: {}", self.text),
        }
    }
}

macro_rules! rules {
    ($($number:literal $name:ident $text:literal)*) => {
        $(pub(crate) const $name: Rule = Rule { number: Some($number), text: $text };)*
    };
}

rules! {
    1 VERSIONS "every record makes a version, and a query speaks of the newest"
    1 BINDING "a wait binds the version that is current at the call"
    1 FAILED_RECORD "a failed record changes nothing"
    2 UNRECORDED "an event that was never recorded is finished"
    3 EVENT_DEVICE "an event keeps to its device and flags, and any device's stream can wait for it"
    4 TIMING "timing never waits, and gives the signed milliseconds between two finished records"
    5 VISIBILITY "work before a record happens before whatever follows a query, wait or block on it"
    6 SHARED "a shared event keeps one native event, and always asks the driver"
    7 STREAM_ORDER "a stream runs its work in order, and is busy until the last piece has returned"
    7 STREAM_IDENTITY "each new stream is a stream of its own, and is what it was built as"
    7 HELD_STREAMS "streams may take turns at work that can run, but a held stream holds no other"
    8 DEFAULT_STREAM "the default stream and blocking streams, and no others, wait for each other"
    9 DROPS "a drop never waits for device work, panics or cancels anything"
    10 GUARDS "the current device and stream are per thread, and a guard restores what it found"
    11 GUARD_ORDER "guards may be dropped in any order, and the innermost live one stays in force"
    12 OWN_DEVICE "handles use their own device, and leave the thread as it was"
    13 ENDED "work reads as pending until it has ended, and then every waiter hears of it"
    14 PANICS "a panic in host work fails its stream and those that wait for it, and nothing else"
    15 FAULTS "a device fault is for good, ends the device's work and reaches each waiter once"
    16 HOST_WORK "host work may not call the library, but may open gates and drop handles"
    17 PROCESSES "a forked child is refused its parent's backends, and exit is silent"
    18 COMPLETIONS "a completion is waited for until it is recorded, and then as its marker is"
    19 ACROSS_BACKENDS "a wait for another backend's version holds the caller, or with a gate the stream"
    20 SEEN_CAPTURES "a capture, begun by anyone, survives the library's calls, so the backend must tell of it"
    21 DATA_ORDER "a program means what it would mean if each use ran to its end when it was queued"
    22 FEW_WAITS "a use waits at most once for each other stream, and not for what is implied"
    23 OVERLAP "a use waits behind no gate or wait that came after the use that it depends on"
    24 DATA_FAILURE "failure follows data, and not memory"
    25 MEMORY_SAFETY "no safe code can touch or free memory that other work or another buffer has"
    27 POOL "the pool strands no memory, and its peak does not depend on how far the host runs ahead"
    28 NO_MEMORY "running out of memory and bad sizes are typed errors, and everything goes on working"
    28 ALIGNMENT "a buffer is aligned for its element, which may need 256 bytes"
    29 CAPTURE "a capture runs nothing, and takes every use of its thread with the order between them"
    30 REPLAY "a replay is one use of all of its graph's data, and does all of the graph's work once"
    30 GRAPH_LIFETIME "a graph keeps alive all that it uses, and its temporaries come from its arena"
    31 ILLEGAL_IN_CAPTURE "what would ruin a capture is `Error::Capturing`, and the capture goes on"
}

pub(crate) const SAFE_METHODS: Rule =
    Rule { number: None, text: "every safe method is sound for any arguments, on any thread" };
