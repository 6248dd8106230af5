//! Where secrets come from. `receipt` is only ever handed this.

use crate::receipt::Entropy;

/// The operating system's generator.
pub struct SystemEntropy;

impl Entropy for SystemEntropy {
    fn fill(&mut self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("getrandom does not fail once the kernel has started");
    }
}
