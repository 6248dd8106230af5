//! Reading kernel memory at offsets that are known only when the probes are loaded.

use aya_ebpf::helpers::generated::{
    bpf_get_current_task_btf, bpf_ktime_get_boot_ns, bpf_probe_read_kernel, bpf_probe_read_user,
};
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Pod;
use witness_common::layout::Layout;
use witness_common::settings::Settings;

// SAFETY: these are plain integers. The recorder fills them in before loading.
#[unsafe(no_mangle)]
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };
// SAFETY: as above.
#[unsafe(no_mangle)]
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a global that the recorder overrides. A plain read would be compiled to its placeholder.
#[inline(always)]
pub fn setting<T: Copy>(global: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(global) }
}

/// Hides what the compiler knows of a value, so that it keeps the mask that the verifier needs.
#[inline(always)]
pub fn opaque<T: Copy>(value: T) -> T {
    setting(&value)
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_boot_ns() }
}

/// A pointer to a kernel struct. What cannot be read counts as zero.
pub trait Pointer: Copy {
    fn read<T: Pod>(self, offset: &u32) -> T;
    fn follow(self, offset: &u32) -> Self;
    fn address(self) -> Address;
}

/// A pointer whose struct the verifier knows, so that its members are read by a plain, guarded load.
#[derive(Clone, Copy)]
pub struct Typed(*const u8);

impl Typed {
    #[inline(always)]
    pub fn argument(context: &BtfTracePointContext, index: usize) -> Self {
        Self(context.arg(index))
    }
}

impl Pointer for Typed {
    #[inline(always)]
    fn read<T: Pod>(self, offset: &u32) -> T {
        // SAFETY: the verifier checks the offset against BTF, and turns a fault into a zero.
        unsafe { self.0.add(setting(offset) as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    fn follow(self, offset: &u32) -> Self {
        Self(self.read::<u64>(offset) as *const u8)
    }

    /// Through memory that a helper fills, so that the verifier takes it for a number and lets it be passed on.
    #[inline(always)]
    fn address(self) -> Address {
        let pointer = self.0 as u64;
        Address(Address(&raw const pointer as u64).load())
    }
}

/// Any kernel address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub fn member(self, offset: &u32) -> Self {
        Self(self.0.wrapping_add(setting(offset).into()))
    }

    /// The struct of which this is the member.
    #[inline(always)]
    pub fn container(self, offset: &u32) -> Self {
        Self(self.0.wrapping_sub(setting(offset).into()))
    }

    #[inline(always)]
    pub fn load<T: Pod>(self) -> T {
        Memory::Kernel(self).load()
    }
}

impl Pointer for Address {
    #[inline(always)]
    fn read<T: Pod>(self, offset: &u32) -> T {
        self.member(offset).load()
    }

    #[inline(always)]
    fn follow(self, offset: &u32) -> Self {
        Self(self.read(offset))
    }

    #[inline(always)]
    fn address(self) -> Address {
        self
    }
}

/// Somewhere in the kernel, or in the current process, whose other threads can change it at any time.
#[derive(Clone, Copy)]
pub enum Memory {
    Kernel(Address),
    User(u64),
}

impl Memory {
    #[inline(always)]
    pub fn load<T: Pod>(self) -> T {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        // SAFETY: the helpers zero the destination on failure, so there is no branch here for the verifier to
        // explore, and any bytes are a valid `T`.
        unsafe {
            self.copy_to(value.as_mut_ptr().cast(), size_of::<T>());
            value.assume_init()
        }
    }

    /// # Safety
    /// The destination must have room for `len` bytes.
    #[inline(always)]
    pub unsafe fn copy_to(self, destination: *mut u8, len: usize) -> bool {
        // SAFETY: the helpers accept any source.
        0 == unsafe {
            match self {
                Self::Kernel(source) => bpf_probe_read_kernel(destination.cast(), len as u32, source.0 as *const _),
                Self::User(source) => bpf_probe_read_user(destination.cast(), len as u32, source as *const _),
            }
        }
    }
}

/// A `struct task_struct`: one thread.
#[derive(Clone, Copy)]
pub struct Task<P = Typed>(pub P);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Typed(unsafe { bpf_get_current_task_btf() }.cast()))
    }

    /// The `struct file` behind a descriptor, or null.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Address {
        let table = self.0.follow(&LAYOUT.task_files).follow(&LAYOUT.files_table);
        if descriptor >= table.read(&LAYOUT.table_size) {
            return Address::NULL;
        }
        let files = Address(table.read(&LAYOUT.table_files));
        Address(Address(files.0.wrapping_add(u64::from(descriptor) * 8)).load())
    }

    /// The start of the thread's name, as a little-endian number.
    #[inline(always)]
    pub fn name(self) -> u64 {
        self.0.read(&LAYOUT.task_name)
    }
}

impl Task<Address> {
    /// The task of a `struct pid`, while it has one.
    #[inline(always)]
    pub fn of_pid(pid: Address) -> Option<Self> {
        let link = pid.follow(&LAYOUT.pid_task);
        (link != Address::NULL).then(|| Self(link.container(&LAYOUT.task_pid_link)))
    }
}

impl<P: Pointer> Task<P> {
    #[inline(always)]
    pub fn tgid(self) -> u32 {
        self.0.read(&LAYOUT.task_tgid)
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(&LAYOUT.task_leader))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(&LAYOUT.task_parent))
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
    pub fn credential(self, offset: &u32) -> u32 {
        self.0.follow(&LAYOUT.task_cred).read(offset)
    }

    /// The real uid with the effective one above it.
    #[inline(always)]
    pub fn uids(self) -> u64 {
        u64::from(self.credential(&LAYOUT.cred_uid)) | u64::from(self.credential(&LAYOUT.cred_euid)) << 32
    }

    #[inline(always)]
    pub fn memory(self) -> Address {
        self.0.address().follow(&LAYOUT.task_mm)
    }

    /// The `struct file` of the program, or null once an exiting task has given up its memory.
    #[inline(always)]
    pub fn program(self) -> Address {
        self.memory().follow(&LAYOUT.mm_exe_file)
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

    #[inline(always)]
    pub fn mount_namespace(self) -> u64 {
        self.0.follow(&LAYOUT.task_nsproxy).read(&LAYOUT.nsproxy_mounts)
    }

    #[inline(always)]
    pub fn cgroup(self) -> Address {
        self.0.address().follow(&LAYOUT.task_cgroups).follow(&LAYOUT.cgroups_v2)
    }
}

/// The `struct path` of a `struct file`, or null for null.
#[inline(always)]
pub fn path_of(file: Address) -> Address {
    if file == Address::NULL { file } else { file.member(&LAYOUT.file_path) }
}
