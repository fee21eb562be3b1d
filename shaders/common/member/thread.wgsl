// What a thread knows of its place in the workgroup, with no optional feature.

struct Member {
    @builtin(local_invocation_index) thread: u32,
}

fn enrol(member: Member) -> u32 {
    return member.thread;
}
