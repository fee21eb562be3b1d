// The pass that multiplies: a mainloop, fed by a loader, and then an epilogue.

fn run_tile(tile: Tile, thread: u32) {
    epilogue(tile, thread, mainloop(tile, thread));
}
