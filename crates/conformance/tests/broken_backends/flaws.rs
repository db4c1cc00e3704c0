//! The flaws, each with the case that must catch it, how that ends, and the rule that it must name.

use std::env;
use std::sync::LazyLock;

/// Names the flaw of this process's backend, or is `none`.
pub(crate) const FLAW: &str = "BROKEN_FLAW";

/// How a case ends when it catches a flaw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Fails,
    Hangs,
    /// Which of the two depends on a race, or the case fails at half of its deadline.
    FailsOrHangs,
    Crashes,
}

pub(crate) struct Catch {
    pub(crate) flaw: Flaw,
    pub(crate) ending: Ending,
    /// How the failure must name the rule.
    pub(crate) rule: &'static str,
    pub(crate) case: &'static str,
}

pub(crate) fn planted() -> Option<Flaw> {
    static PLANTED: LazyLock<Option<Flaw>> = LazyLock::new(|| {
        let name = env::var(FLAW).ok().filter(|name| name != "none")?;
        let found = CATCHES.iter().find(|it| format!("{:?}", it.flaw) == name);
        Some(found.unwrap_or_else(|| panic!("no flaw is named {name}")).flaw)
    });
    *PLANTED
}

pub(crate) fn has(flaw: Flaw) -> bool {
    planted() == Some(flaw)
}

macro_rules! flaws {
    ($($flaw:ident $($ending:ident $rule:literal $case:literal),+;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Flaw { $($flaw),* }

        pub(crate) const CATCHES: &[Catch] = &[$($(
            Catch { flaw: Flaw::$flaw, ending: Ending::$ending, rule: $rule, case: $case },
        )+)*];
    };
}

flaws! {
    // Safety: a stream runs its work in the order given.
    HostWorkOvertakesHostWork
        Fails "rule 7" "mixed_work::work_waits_while_the_host_work_ahead_of_it_is_blocked";
    HostWorkOvertakesKernels
        Fails "rule 7" "native::mixed_work::host_work_begins_only_when_the_work_ahead_of_it_has_ended";
    HostWorkOvertakesTheLastKernel
        Fails "rule 7" "native::mixed_work::host_work_begins_only_when_the_work_ahead_of_it_has_ended";
    KernelsOvertakeHostWork
        Fails "rule 7" "native::mixed_work::work_waits_while_the_host_work_ahead_of_it_is_blocked";
    KernelsOvertakeKernels Fails "rule 7" "native::ordering::a_stream_runs_its_work_in_order";
    KernelsOvertakeWaits
        Fails "rule 5" "native::ordering::block_wait_and_wait_stream_each_hold_the_consumer";
    KernelsOvertakeGates Fails "rule 7" "native::ordering::a_gate_holds_its_own_stream_only";
    HostWorkOvertakesWaits
        Fails "rule 5" "ordering::block_wait_and_wait_stream_each_hold_the_consumer";
    HostWorkIsNotWaitedFor
        Fails "rule 7" "mixed_work::work_waits_while_the_host_work_ahead_of_it_is_blocked";
    HostWorkRunsInline
        Fails "rule 7" "streams::host_work_runs_on_another_thread",
        Fails "rule 5" "random::programs_on_non_blocking_streams_match_the_model";
    GateDoesNothing
        Fails "rule 7" "ordering::a_gate_holds_its_own_stream_only",
        Fails "rule 5" "random::programs_on_non_blocking_streams_match_the_model";
    GateOpensEarlierGates Fails "rule 7" "streams::a_later_gate_does_not_open_an_earlier_one";
    StreamsShareOneHardwareQueue
        FailsOrHangs "rule 7" "held_streams::a_held_stream_leaves_the_others_running",
        Hangs "rule 7" "ordering::a_gate_holds_its_own_stream_only";

    // Safety: blocking streams and the default stream wait for each other.
    BlockingFlagIsIgnored
        Fails "rule 8" "legacy::blocking_and_default_streams_wait_for_each_other",
        Fails "rule 8" "random::programs_with_the_default_stream_match_the_model";
    EveryStreamBlocks
        Hangs "rule 8" "legacy::non_blocking_streams_ignore_the_default_stream",
        Hangs "rule 8" "random::programs_with_the_default_stream_match_the_model";
    DefaultStreamWaitsForNobody
        Fails "rule 8" "legacy::blocking_and_default_streams_wait_for_each_other";
    BlockingStreamsWaitForNobody
        Fails "rule 8" "legacy::blocking_and_default_streams_wait_for_each_other";
    KernelsSkipTheImpliedWaits
        Fails "rule 8" "native::legacy::blocking_and_default_streams_wait_for_each_other";
    RecordsSkipTheImpliedWaits
        Fails "rule 8" "legacy::a_record_on_the_default_stream_covers_blocking_streams";
    TransfersSkipTheImpliedWaits
        Fails "rule 8" "data::memory::copies_and_fills_keep_the_default_streams_implied_waits";
    LaunchSkipsTheImpliedWaits
        Fails "rule 8" "graphs::edges::a_replay_keeps_the_default_streams_implied_waits";
    DefaultStreamIsIdleAlone
        Fails "rule 8" "legacy::the_default_stream_is_busy_while_a_blocking_stream_is";

    // Safety: done means that the work has ended, and that its effects are visible.
    StreamIsAlwaysIdle Fails "rule 7" "streams::a_stream_is_busy_until_its_last_task_returns";
    QueryMissesKernels
        Fails "rule 5" "native::mixed_work::every_host_wait_covers_a_long_run_of_work";
    EventIsAlwaysDone
        Fails "rule 1" "events::query_speaks_of_the_newest_version",
        Fails "rule 5" "random::programs_on_non_blocking_streams_match_the_model";
    SynchronizeDoesNothing
        Fails "rule 8" "legacy::synchronizing_a_blocking_stream_waits_for_its_work";
    DeviceSynchronizeDoesNothing
        Fails "rule 5" "ordering::work_is_visible_after_every_kind_of_host_wait";
    SleepingWaitReturnsAtOnce
        Fails "rule 5" "native::ordering::work_is_visible_after_every_kind_of_host_wait";
    TimeoutCountsAsDone
        Fails "rule 13" "timeouts::a_timeout_names_the_streams_the_version_and_the_gate";
    SleepingWaitIgnoresItsDeadline
        Hangs "rule 13" "timeouts::a_timeout_names_the_streams_the_version_and_the_gate";
    EffectsComeAfterDone
        Fails "rule 5" "native::ordering::work_is_visible_after_every_kind_of_host_wait";
    RecordsOvertakeKernels
        Fails "rule 5" "native::mixed_work::every_host_wait_covers_a_long_run_of_work";
    RecordsOvertakeHostWork
        Fails "rule 5" "mixed_work::a_wait_on_another_stream_covers_blocked_host_work";
    RecordsOvertakeWaits Fails "rule 5" "ordering::waits_chain_through_a_stream_with_no_work";
    NewEventIsPending Fails "rule 2" "shared::one_that_we_never_recorded_still_asks_the_driver";

    // Safety: a fault means that no native work will run again.
    KernelsRunAfterAFault
        Fails "rule 15" "isolated::faults::no_native_work_runs_once_a_fault_is_reported";
    NoRoomIsAFault
        Fails "rule 28" "isolated::data::pool::the_peak_and_the_holders_count_live_buffers_only";
    FaultIsNeverReported Fails "rule 15" "isolated::faults::a_fault_is_for_good";
    FaultIsAnOrdinaryError Fails "rule 15" "isolated::faults::a_fault_is_for_good";
    HostWorkIsLostAfterAFault
        Hangs "rule 15" "isolated::faults::host_work_behind_a_fault_is_dropped_unrun";
    HostWorkIsNotToldOfAFault
        Fails "rule 15" "isolated::faults::host_work_is_told_of_a_fault_that_nobody_has_asked_about";

    // Safety: a wait and a notification bind the record that is current at the call.
    BlockDoesNothing
        Fails "rule 5" "ordering::block_wait_and_wait_stream_each_hold_the_consumer",
        Fails "rule 5" "random::programs_on_non_blocking_streams_match_the_model";
    BlockIgnoresOtherDevices Fails "rule 3" "events::waits_cross_devices";
    BlockHoldsTheCaller Hangs "rule 5" "ordering::waits_chain_through_a_stream_with_no_work";
    BlockTakesTheNewestVersion
        Fails "rule 1" "ordering::a_block_keeps_its_version_when_a_newer_one_finishes",
        Hangs "rule 1" "ordering::re_recording_on_the_blocked_stream_does_not_deadlock",
        FailsOrHangs "rule 5" "random::programs_on_non_blocking_streams_match_the_model";
    JoinGoesTheWrongWay
        Fails "rule 5" "ordering::block_wait_and_wait_stream_each_hold_the_consumer";
    RecordKeepsTheFirstVersion
        Fails "rule 1" "events::query_speaks_of_the_newest_version",
        FailsOrHangs "rule 5" "random::programs_on_non_blocking_streams_match_the_model";
    RecordWaitsForTheOlderVersion
        Hangs "rule 1" "ordering::a_block_keeps_its_version_when_a_newer_one_finishes";
    NotifyTakesTheNewestVersion
        Hangs "rule 1" "direct::a_notification_keeps_the_record_that_it_was_given";
    NotifyNeverWakes Hangs "rule 13" "futures::a_marker_resolves_when_its_work_ends";

    // Safety: a call that fails or panics has queued nothing, and leaves its event as it was.
    FailedRecordResetsTheEvent
        Fails "rule 1" "isolated::direct::a_refused_record_queues_nothing_and_leaves_its_event_alone";
    PanickingRecordResetsTheEvent
        Fails "rule 1" "isolated::direct::a_refused_record_queues_nothing_and_leaves_its_event_alone";
    FailedRecordQueuesAWait
        Hangs "rule 1" "isolated::direct::a_refused_record_queues_nothing_and_leaves_its_event_alone";

    // Safety: dropping a handle cancels no work.
    EventDropCancelsItsWaits
        Fails "rule 9" "direct::a_wait_holds_when_its_pending_event_is_dropped";
    EventDropWaits Hangs "rule 9" "direct::a_wait_holds_when_its_pending_event_is_dropped";
    EventsDieWithTheirStream
        Fails "rule 9" "direct::an_event_outlives_the_stream_that_it_was_recorded_on";
    StreamDropCancelsOtherStreamsWork
        Fails "rule 9" "streams::dropping_an_idle_stream_does_not_wait_for_others";
    StreamDropWaitsForTheDevice
        Hangs "rule 9" "streams::dropping_an_idle_stream_does_not_wait_for_others";

    // Safety: every safe method is sound for any arguments.
    DeviceIndexIsNotChecked
        Crashes "the Safety section" "isolated::direct::a_device_that_does_not_exist_crashes_no_safe_method";

    // The current device, and time.
    RestoreDoesNothing
        Fails "rule 10" "guards::a_device_guard_restores_what_it_found",
        Fails "rule 12" "guards::handles_leave_the_thread_as_it_was";
    RestoreLeavesDeviceZero Fails "rule 10" "guards::a_device_guard_restores_what_it_found";
    TimeIsUnsigned Fails "rule 4" "timing::a_reversed_span_is_negative_or_an_error";
    TimeIsInSeconds Fails "rule 4" "timing::a_span_covers_the_work_between";
    TimeIsInMicroseconds Fails "rule 4" "timing::a_span_covers_the_work_between";
    TimeIsTakenAtTheCall Fails "rule 4" "timing::a_span_covers_the_work_between";

    // Memory: copies and fills out of their turn.
    UploadReadsAtTheCall
        Fails "rule 21" "data::memory::copies_and_fills_touch_memory_only_in_their_turn";
    DownloadRunsAtTheCall
        Fails "rule 21" "data::memory::copies_and_fills_touch_memory_only_in_their_turn";
    DeviceCopyRunsAtTheCall
        Fails "rule 21" "data::memory::copies_and_fills_touch_memory_only_in_their_turn";
    FillRunsAtTheCall
        Fails "rule 21" "data::memory::copies_and_fills_touch_memory_only_in_their_turn";
    FillsOvertakeCopies
        Fails "rule 21" "data::memory::copies_and_fills_touch_memory_only_in_their_turn";
    CopiesOvertakeHostWork
        Fails "rule 7" "data::memory::a_copy_or_fill_waits_while_the_host_work_ahead_of_it_is_blocked";
    FillsOvertakeHostWork
        Fails "rule 7" "data::memory::a_copy_or_fill_waits_while_the_host_work_ahead_of_it_is_blocked";
    CopiesOvertakeWaits Fails "rule 21" "data::order::a_reader_waits_for_the_last_writer";
    HostWorkOvertakesCopies
        Fails "rule 21" "data::memory::host_work_and_waits_come_after_a_long_copy";
    RecordsOvertakeCopies
        Fails "rule 21" "data::memory::host_work_and_waits_come_after_a_long_copy";
    CopyHoldsTheCaller Hangs "rule 21" "data::order::a_reader_waits_for_the_last_writer";

    // Memory: the wrong bytes.
    CopyIsAByteShort Fails "rule 21" "data::memory::a_copy_or_fill_touches_exactly_its_bytes";
    CopyRoundsUpToWords Fails "rule 21" "data::memory::a_copy_or_fill_touches_exactly_its_bytes";
    CopyIgnoresOffsets Fails "rule 21" "data::memory::a_copy_or_fill_touches_exactly_its_bytes";
    CopyLengthIsCutTo16Bits
        Fails "rule 21" "data::memory::host_work_and_waits_come_after_a_long_copy";
    FillRoundsDownToWords Fails "rule 21" "data::memory::a_copy_or_fill_touches_exactly_its_bytes";
    FillIsAByteLong Fails "rule 21" "data::memory::a_copy_or_fill_touches_exactly_its_bytes";
    FillUsesOneByteOfItsPattern
        Fails "rule 21" "data::copies::a_fill_takes_any_element_at_any_offset";
    FillSwapsItsPattern Fails "rule 21" "data::copies::a_fill_takes_any_element_at_any_offset";

    // Memory: allocations.
    DeviceAllocationsOverlap Fails "rule 25" "data::memory::live_buffers_share_no_bytes";
    PinnedAllocationsOverlap Fails "rule 25" "data::memory::live_buffers_share_no_bytes";
    DeviceMemoryIsMisaligned Fails "rule 28" "data::memory::buffers_are_aligned_to_256_bytes";
    PinnedMemoryIsMisaligned Fails "rule 28" "data::memory::buffers_are_aligned_to_256_bytes";
    NoRoomIsAnError
        Fails "rule 28" "isolated::data::pool::the_peak_and_the_holders_count_live_buffers_only";
    AllocationWaitsForTheDevice
        Hangs "rule 27" "isolated::data::pool::behind_a_gate_the_pool_neither_waits_nor_frees";

    // Graphs: the capture.
    CaptureRunsItsTransfers Fails "rule 29" "graphs::edges::a_capture_runs_no_copy_or_fill";
    CaptureRunsItsHostNodes
        Fails "rule 30" "direct::a_host_node_runs_once_in_each_launch_and_never_in_the_capture";
    CapturedCopyReadsAtTheCall Fails "rule 29" "graphs::edges::a_capture_runs_no_copy_or_fill";
    CaptureIsDenied
        Fails "rule 20" "direct::the_backend_says_what_is_being_captured";
    CapturedRecordIsNotReported
        Fails "rule 20" "direct::the_backend_says_what_is_being_captured";
    WaitDoesNotJoinTheCapture
        Fails "rule 29" "graphs::capture::a_stream_joins_at_its_first_use_or_captured_wait";
    SideStreamsStayCaptured
        Fails "rule 29" "graphs::capture::a_stream_joins_at_its_first_use_or_captured_wait";
    GraphLosesItsLastNode Fails "rule 29" "graphs::edges::a_capture_runs_no_copy_or_fill";

    // Graphs: lost edges.
    GraphHasNoEdges Fails "rule 29" "graphs::capture::waits_placed_by_hand_become_edges";
    GraphLosesEdgesBetweenStreams
        Fails "rule 29" "graphs::capture::waits_placed_by_hand_become_edges";
    GraphLosesEdgesFromHostNodes
        Fails "rule 29" "graphs::edges::each_kind_of_node_waits_for_each_other_kind";
    GraphLosesEdgesToHostNodes
        Fails "rule 29" "graphs::edges::each_kind_of_node_waits_for_each_other_kind";
    GraphLosesEdgesBetweenTransfers
        Fails "rule 29" "graphs::edges::each_kind_of_node_waits_for_each_other_kind";
    InnerGraphStartsAtOnce
        Fails "rule 29" "graphs::edges::each_kind_of_node_waits_for_each_other_kind";

    // Graphs: the launch.
    HostNodeIsSkipped
        Fails "rule 29" "graphs::capture::a_capture_runs_nothing_and_each_replay_runs_all_of_it";
    HostNodeRunsTwice
        Fails "rule 30" "direct::a_host_node_runs_once_in_each_launch_and_never_in_the_capture";
    HostNodeRunsInTheFirstLaunchOnly
        Fails "rule 29" "graphs::capture::a_capture_runs_nothing_and_each_replay_runs_all_of_it";
    HostNodeIsNotWaitedFor
        Fails "rule 29" "graphs::edges::each_kind_of_node_waits_for_each_other_kind";
    HostNodeRunsAfterAFault
        Fails "rule 15" "isolated::graphs::process::a_fault_fails_a_replays_outputs_and_hangs_nothing";
    RecordNodeIsSkipped
        Fails "rule 4" "graphs::stopwatch::it_times_its_part_of_the_latest_replay_or_eager_run";
    RecordNodeKeepsItsFirstTime
        Fails "rule 4" "graphs::stopwatch::it_times_its_part_of_the_latest_replay_or_eager_run";
    InnerGraphIsSkipped
        Fails "rule 30" "graphs::nesting::an_inner_graph_is_ordered_among_the_outer_uses";
    LaunchOvertakesTheStream
        Fails "rule 30" "graphs::replay::a_replay_waits_for_the_writer_of_its_input";
    LaterWorkOvertakesALaunch
        Fails "rule 30" "graphs::edges::later_work_on_its_stream_waits_for_all_of_a_replay";
    LaunchEndsWithItsFirstNode
        Fails "rule 30" "graphs::edges::later_work_on_its_stream_waits_for_all_of_a_replay";
}
