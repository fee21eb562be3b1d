// What a thread knows of its place in the workgroup, where subgroups act together.
//
// The driver chooses their width for each shader, and which threads each one holds.

struct Member {
    @builtin(local_invocation_index) thread: u32,
    @builtin(subgroup_id) subgroup: u32,
}

var<private> own_subgroup: u32;

fn enrol(member: Member) -> u32 {
    own_subgroup = member.subgroup;
    return member.thread;
}
