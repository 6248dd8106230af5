//! Reading kernel memory at offsets that are known only when the probes are loaded.

use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::helpers::generated::{bpf_get_current_task_btf, bpf_probe_read_kernel};
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Pod;
use witness_common::layout::Layout;

// SAFETY: `Layout` is plain integers. The recorder fills it in before loading.
#[unsafe(no_mangle)]
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

/// Reads a global that the recorder overrides. A plain read would be compiled to its placeholder.
#[inline(always)]
pub fn setting<T: Copy>(global: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(global) }
}

/// A pointer whose struct the verifier knows, so that its members are read by a plain, guarded load.
#[derive(Clone, Copy)]
pub struct Typed(*const u8);

impl Typed {
    #[inline(always)]
    pub fn argument(context: &BtfTracePointContext, index: usize) -> Self {
        Self(context.arg(index))
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, offset: &u32) -> T {
        // SAFETY: the verifier checks the offset against BTF, and turns a fault into a zero.
        unsafe { self.0.add(setting(offset) as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn follow(self, offset: &u32) -> Self {
        Self(self.read::<u64>(offset) as *const u8)
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.0 as u64)
    }
}

/// Any kernel address. What cannot be read counts as zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub fn member(self, offset: &u32) -> Self {
        Self(self.0.wrapping_add(setting(offset).into()))
    }

    #[inline(always)]
    pub fn load<T: Pod>(self) -> T {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        // SAFETY: the helper accepts any source. It zeroes the destination on failure, so there is no branch
        // here for the verifier to explore, and any bytes are a valid `T`.
        unsafe {
            bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, self.0 as *const _);
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, offset: &u32) -> T {
        self.member(offset).load()
    }

    #[inline(always)]
    pub fn follow(self, offset: &u32) -> Self {
        Self(self.read(offset))
    }
}

#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> Option<T> {
    // SAFETY: the helper accepts any source, and any bytes are a valid `T`.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}

/// A `struct task_struct`: one thread.
#[derive(Clone, Copy)]
pub struct Task(pub Typed);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Typed(unsafe { bpf_get_current_task_btf() }.cast()))
    }

    #[inline(always)]
    pub fn argument(context: &BtfTracePointContext, index: usize) -> Self {
        Self(Typed::argument(context, index))
    }

    #[inline(always)]
    pub fn tgid(self) -> u32 {
        self.0.read(&LAYOUT.task_tgid)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(&LAYOUT.task_leader))
    }

    /// When the process started. A thread that execs takes over its leader's start time.
    #[inline(always)]
    pub fn start(self) -> u64 {
        self.leader().0.read(&LAYOUT.task_start)
    }

    /// Goes up by one at each exec.
    #[inline(always)]
    pub fn exec_id(self) -> u64 {
        self.0.read(&LAYOUT.task_exec_id)
    }

    #[inline(always)]
    pub fn memory(self) -> Address {
        self.0.address().follow(&LAYOUT.task_mm)
    }

    /// The `struct path` of the program, or null once an exiting task has given up its memory.
    #[inline(always)]
    pub fn program(self) -> Address {
        path_of(self.memory().follow(&LAYOUT.mm_exe_file))
    }

    /// The `struct path` of the working directory.
    #[inline(always)]
    pub fn cwd(self) -> Address {
        self.0.address().follow(&LAYOUT.task_fs).member(&LAYOUT.fs_pwd)
    }

    /// The `struct path` from which the task's absolute names start.
    #[inline(always)]
    pub fn root(self) -> Address {
        self.0.address().follow(&LAYOUT.task_fs).member(&LAYOUT.fs_root)
    }

    /// The `struct file` behind a descriptor, or null.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Address {
        let table = self.0.follow(&LAYOUT.task_files).follow(&LAYOUT.files_table);
        if descriptor >= table.read(&LAYOUT.table_size) {
            return Address::NULL;
        }
        let files = table.address().follow(&LAYOUT.table_files);
        Address(Address(files.0.wrapping_add(u64::from(descriptor) * 8)).load())
    }
}

/// The `struct path` of a `struct file`, or null for null.
#[inline(always)]
pub fn path_of(file: Address) -> Address {
    if file == Address::NULL { file } else { file.member(&LAYOUT.file_path) }
}
