//! The machines that Witness is built for, by each of their names.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const OWN: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    pub fn debian(self) -> &'static str {
        ["amd64", "arm64"][self as usize]
    }

    pub fn machine(self) -> &'static str {
        ["x86_64", "aarch64"][self as usize]
    }

    pub fn rust(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// One of the GNU tools that work on its code.
    pub fn tool(self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.machine())
    }
}
