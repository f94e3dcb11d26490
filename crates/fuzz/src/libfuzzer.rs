//! The functions that libFuzzer calls. `scripts/fuzz` links it in.

#![allow(unsafe_code)]

use std::slice;

use fastrand::Rng;

unsafe extern "C" {
    fn LLVMFuzzerMutate(data: *mut u8, length: usize, capacity: usize) -> usize;
}

/// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(data: *const u8, length: usize) -> i32 {
    // SAFETY: libFuzzer gives `length` bytes at a pointer that is never null.
    let _ = super::exercise(unsafe { slice::from_raw_parts(data, length) });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerCustomMutator(
    data: *mut u8,
    length: usize,
    capacity: usize,
    seed: u32,
) -> usize {
    let mut random = Rng::with_seed(seed.into());
    if random.u8(..4) == 0 {
        // SAFETY: these are libFuzzer's own arguments.
        return unsafe { LLVMFuzzerMutate(data, length, capacity) };
    }
    // SAFETY: libFuzzer gives `length` bytes.
    let mut file = unsafe { slice::from_raw_parts(data, length) }.to_vec();
    for _ in 0..random.u8(1..6) {
        super::mutate::mutate(&mut file, &mut random);
    }
    file.truncate(capacity);
    // SAFETY: there is room for `capacity` bytes, and `file` is a copy.
    unsafe { data.copy_from_nonoverlapping(file.as_ptr(), file.len()) };
    file.len()
}
