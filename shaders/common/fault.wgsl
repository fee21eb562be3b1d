// How a run tells the host that a size or an index on the device was out of range.

// A count that each refusal raises, and the last one's cause and place.
struct Fault {
    count: atomic<u32>,
    cause: atomic<u32>,
    place: atomic<u32>,
}

@group(0) @binding(5) var<storage, read_write> fault: Fault;

fn refuse(cause: u32, place: u32) {
    atomicAdd(&fault.count, 1u);
    atomicStore(&fault.cause, cause);
    atomicStore(&fault.place, place);
}
