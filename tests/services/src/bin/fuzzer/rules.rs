//! What the signatures do not say: which methods make things, and which trust their caller so far
//! that the fuzzer must hold back.

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Free,
    /// It returns something of this type, which the method named second releases, if any does.
    Makes(&'static str, &'static str),
    /// It fills an array with frames, which this method releases.
    Allocates(&'static str),
    /// The same, with sockets.
    Pairs,
    /// It is slow, or what it makes lasts for ever, so it is left alone after a few successes.
    Lasting,
    /// Its words name nothing, because it would end or take over what they named.
    OnNothing,
    /// It has no argument, and has a process killed.
    Never,
    /// proc may take its caller to be on the way out, and will then not interrupt it again.
    Ends,
    /// Only a thread that proc does not know may call it, or only one that proc does.
    ForStrangers,
    ForApplications,
}

pub fn of(method: &str) -> Rule {
    match method {
        "files.context_clone" | "files.context_share" => {
            Rule::Makes("ContextId", "context_release")
        }
        "files.open"
        | "files.pipe"
        | "files.open_anonymous"
        | "files.eventfd"
        | "files.memfd"
        | "files.open_restricted"
        | "files.inotify"
        | "files.open_peer" => Rule::Makes("FileId", "close"),
        "memory.create" | "memory.fork" => Rule::Makes("SpaceId", "release"),
        "blocks.create" | "shadows.create" => Rule::Makes("BlockId", "release"),
        "frames.object_create" | "frames.object_create_tracked" => {
            Rule::Makes("ObjectId", "object_destroy")
        }
        "sockets.create" | "sockets.accept" => Rule::Makes("SocketId", "close"),
        "message-queues.open" => Rule::Makes("QueueId", "close"),
        "timers.open_file" => Rule::Makes("TimerFileId", "close_file"),
        "device.open" => Rule::Makes("DeviceHandle", "close"),
        "process-handles.open" => Rule::Makes("Handle", ""),
        "sysv.get_queue" | "sysv.get_set" | "sysv.get_segment" => Rule::Makes("id", ""),
        "control-groups.create" => Rule::Makes("GroupId", "remove"),
        "device.open_lasting" => Rule::OnNothing,
        "frames.allocate" => Rule::Allocates("release"),
        "frames.cache_allocate" => Rule::Allocates("cache_release"),
        "sockets.create_pair" => Rule::Pairs,
        "block-access.create_page" | "iommu.attach" | "memory.compact" => Rule::Lasting,
        "faults.relieve" => Rule::Never,
        "supervisor.kill"
        | "container-ends.ended"
        | "linux.service_ended"
        | "linux.service_paused"
        | "linux.service_resumed"
        | "pager.attach" => Rule::OnNothing,
        "processes.exit_thread" => Rule::ForStrangers,
        "processes.begin_exit" | "signals.next" | "signals.force" => Rule::Ends,
        "processes.adopt" => Rule::ForApplications,
        _ => Rule::Free,
    }
}
