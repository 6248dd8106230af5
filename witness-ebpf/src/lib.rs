//! The committed build of `src/probes`, so that users need no probe toolchain. `cargo xtask probes` rebuilds it.
#![no_std]

/// The ELF object.
#[cfg(not(target_arch = "bpf"))]
pub static OBJECT: &[u8] = {
    /// The ELF parser reads headers in place.
    #[repr(C, align(8))]
    struct Aligned<Bytes: ?Sized>(Bytes);
    const ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../probes.o"));
    &ALIGNED.0
};
