//! The `functions` hooks. Each handler's comment gives its function's arguments, and each returns its lane if it
//! sent a record.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use witness_common::record::{kind, phase};
use witness_common::settings::Slot;

use crate::call::{Attempt, Call};
use crate::files::Wanted;
use crate::kernel::{Address, LAYOUT, Memory, Pointer, SETTINGS, Task, path_of, setting};
use crate::process::Process;
use crate::socket::{self, AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, Passed, Sock};
use crate::syscall::RESTARTS;
use crate::walk::AT_FDCWD;
use crate::{brake, control, tap};

const AT_REMOVEDIR: u64 = 0x200;
/// Among the flags of the kernel's own opens of programs and interpreters.
const FMODE_EXEC: u32 = 0x20;
const ATTR_OPEN: u64 = 1 << 15;
const MS_MOVE: u64 = 1 << 13;
const PTRACE_MODE_ATTACH: u64 = 2;
const MAX_ERRNO: i64 = 4095;

/// One call of a hooked function.
pub struct Hooked {
    index: usize,
    /// Its arguments, and on exit its result, as an array of words.
    context: Address,
}

impl Hooked {
    #[inline(always)]
    pub fn new(index: usize, context: Address) -> Self {
        Self { index, context }
    }

    #[inline(always)]
    fn slot(&self) -> u32 {
        Slot::Function as u32 + if setting(&SETTINGS.preemptible) != 0 { self.index as u32 } else { 0 }
    }

    /// The scope test, and then the first arguments.
    #[inline(always)]
    fn arguments<const N: usize>(&self) -> Option<[Address; N]> {
        Process::current().map(|_| self.context.load::<[u64; N]>().map(Address))
    }

    #[inline(always)]
    fn result_word(&self) -> u64 {
        Address(self.context.0 + 8 * u64::from(setting(&SETTINGS.arities[self.index]))).load()
    }

    /// Of a function that returns an integer. Only an `int`'s worth is sure to be meaningful.
    #[inline(always)]
    fn result(&self) -> i64 {
        (self.result_word() as i32).into()
    }

    /// Of a function that returns a pointer or an errno.
    #[inline(always)]
    fn pointer(&self) -> Result<Address, i64> {
        let word = self.result_word();
        if (-MAX_ERRNO..0).contains(&word.cast_signed()) { Err(word.cast_signed()) } else { Ok(Address(word)) }
    }

    #[inline(always)]
    fn begin(&self, kind: u8, numbers: [u64; 2]) -> Option<Call> {
        Call::begin(self.slot(), kind, numbers)
    }

    /// A call whose only object is a `struct path`.
    #[inline(always)]
    fn on_path(&self, kind: u8, path: Address, numbers: [u64; 2]) -> Option<u32> {
        let call = self.begin(kind, numbers)?.with_result(self.result());
        call.buffer.push_path(path);
        Some(call.send())
    }

    #[inline(always)]
    pub fn brake(&self, lane: u32) {
        if setting(&SETTINGS.preemptible) == 0 {
            brake::after(lane, self.slot());
        }
    }
}

#[inline(always)]
fn settle() -> Option<u32> {
    (setting(&SETTINGS.preemptible) == 0).then(brake::settle)?
}

/// The text of a `struct filename`.
#[inline(always)]
fn name(filename: Address) -> Memory {
    Memory::Kernel(filename.follow(&LAYOUT.filename_name))
}

/// `(int dfd, struct filename *, struct open_flags *)`
#[inline(always)]
pub fn opened(hooked: &Hooked) -> Option<u32> {
    let [directory, filename, how] = hooked.arguments()?;
    let (flags, file): (u32, _) = (how.read(&LAYOUT.open_flags), hooked.pointer());
    if flags & FMODE_EXEC != 0 || file.is_err_and(|errno| RESTARTS.contains(&errno)) {
        return None;
    }
    let open = hooked.begin(kind::OPEN, [flags.into(), 0])?;
    let wanted = Wanted { directory: directory.0 as u32, name: name(filename), in_root: false };
    Some(match file {
        Ok(file) => open.opened_here(file).send(),
        Err(errno) => open.with_result(errno).wanted(wanted).send(),
    })
}

/// `(struct path *root, char *name, struct open_flags *)`
#[inline(always)]
pub fn handle_opened(hooked: &Hooked) -> Option<u32> {
    let [root, _, how] = hooked.arguments()?;
    let open = hooked.begin(kind::OPEN, [how.read::<u32>(&LAYOUT.open_flags).into(), 0])?;
    Some(match hooked.pointer() {
        Ok(file) => open.opened(file).send(),
        Err(errno) => {
            open.buffer.push_path(root);
            open.with_result(errno).send()
        }
    })
}

/// `(int dfd, struct filename *, ...)`, which from 6.8 opens the program
#[inline(always)]
pub fn exec_prepared(hooked: &Hooked) -> Option<u32> {
    let errno = hooked.pointer().err()?;
    let [directory, filename] = hooked.arguments()?;
    exec_failed(hooked, directory.0 as u32, name(filename), errno)
}

/// `(struct linux_binprm *, ...)`
#[inline(always)]
pub fn exec_tried(hooked: &Hooked) -> Option<u32> {
    let [binprm] = hooked.arguments()?;
    if hooked.result() < 0 {
        return exec_failed(hooked, AT_FDCWD, Memory::Kernel(binprm.follow(&LAYOUT.binprm_filename)), hooked.result());
    }
    settle()
}

#[inline(always)]
fn exec_failed(hooked: &Hooked, directory: u32, name: Memory, errno: i64) -> Option<u32> {
    let call = (!RESTARTS.contains(&errno)).then(|| hooked.begin(kind::FAILED_EXEC, [0; 2]))??.with_result(errno);
    call.buffer.push_named(directory, name);
    Some(call.send())
}

// A change to a directory passes three hooks. The names are freed before the function returns, and the
// security hook, which has the kernel's own objects, is not reached if they lead nowhere.

#[inline(always)]
fn asked(call: Call) -> Option<u32> {
    let is_long = brake::is_long(call.buffer);
    let lane = call.attempt(bpf_get_current_pid_tgid(), 0);
    is_long.then_some(lane)
}

#[inline(always)]
fn found(call: Call) -> Option<u32> {
    let (thread, is_long) = (bpf_get_current_pid_tgid(), brake::is_long(call.buffer));
    let phase = if Attempt::get(thread).is_some() { phase::RESOLVED } else { phase::UNCONFIRMED };
    let lane = call.send_in(phase, thread);
    is_long.then_some(lane)
}

#[inline(always)]
pub fn finished(hooked: &Hooked) -> Option<u32> {
    let thread = bpf_get_current_pid_tgid();
    Some(Attempt::get(thread)?.finish(hooked.slot(), thread, hooked.result())?.send())
}

/// `(int dfd, struct filename *, ...)`
#[inline(always)]
fn one_asked(hooked: &Hooked, kind: u8, flags: u64) -> Option<u32> {
    let [directory, filename] = hooked.arguments()?;
    let call = hooked.begin(kind, [flags, 0])?;
    call.buffer.push_named(directory.0 as u32, name(filename));
    asked(call)
}

/// `(struct path *directory, struct dentry *, ...)`
#[inline(always)]
fn one_found(hooked: &Hooked, kind: u8, flags: u64) -> Option<u32> {
    let [directory, dentry] = hooked.arguments()?;
    let call = hooked.begin(kind, [flags, 0])?;
    call.buffer.push_entry(directory, dentry);
    found(call)
}

/// `(int dfd, struct filename *, int new_dfd, struct filename *, int flags)`
#[inline(always)]
fn two_asked(hooked: &Hooked, kind: u8) -> Option<u32> {
    let [directory, filename, new_directory, new_filename, flags] = hooked.arguments()?;
    let call = hooked.begin(kind, [flags.0, 0])?;
    call.buffer.push_named(directory.0 as u32, name(filename));
    call.buffer.push_named(new_directory.0 as u32, name(new_filename));
    asked(call)
}

macro_rules! handlers {
    ($($name:ident = $general:ident($($argument:expr),*);)*) => {$(
        #[inline(always)]
        pub fn $name(hooked: &Hooked) -> Option<u32> {
            $general(hooked, $($argument),*)
        }
    )*};
}

handlers! {
    unlink_asked = one_asked(kind::DELETE, 0);
    unlink_found = one_found(kind::DELETE, 0);
    rmdir_asked = one_asked(kind::DELETE, AT_REMOVEDIR);
    rmdir_found = one_found(kind::DELETE, AT_REMOVEDIR);
    mkdir_asked = one_asked(kind::MKDIR, 0);
    mkdir_found = one_found(kind::MKDIR, 0);
    rename_asked = two_asked(kind::RENAME);
    link_asked = two_asked(kind::LINK);
    connected = with_address(kind::CONNECT);
    bound = with_address(kind::BIND);
}

/// `(struct path *directory, struct dentry *, struct path *new_directory, struct dentry *, unsigned flags)`
#[inline(always)]
pub fn rename_found(hooked: &Hooked) -> Option<u32> {
    let [directory, dentry, new_directory, new_dentry, flags] = hooked.arguments()?;
    let call = hooked.begin(kind::RENAME, [flags.0, 0])?;
    call.buffer.push_entry(directory, dentry);
    call.buffer.push_entry(new_directory, new_dentry);
    found(call)
}

/// `(struct dentry *, struct path *new_directory, struct dentry *)`, which are all on one mount
#[inline(always)]
pub fn link_found(hooked: &Hooked) -> Option<u32> {
    let [dentry, new_directory, new_dentry] = hooked.arguments()?;
    let call = hooked.begin(kind::LINK, [0; 2])?;
    call.buffer.push_entry(new_directory, dentry);
    call.buffer.push_entry(new_directory, new_dentry);
    found(call)
}

/// `(struct filename *text, int dfd, struct filename *)`
#[inline(always)]
pub fn symlink_asked(hooked: &Hooked) -> Option<u32> {
    let [text, directory, filename] = hooked.arguments()?;
    let call = hooked.begin(kind::SYMLINK, [0; 2])?;
    call.buffer.push_text(name(text));
    call.buffer.push_named(directory.0 as u32, name(filename));
    asked(call)
}

/// `(struct path *directory, struct dentry *, char *text)`
#[inline(always)]
pub fn symlink_found(hooked: &Hooked) -> Option<u32> {
    let [directory, dentry, text] = hooked.arguments()?;
    let call = hooked.begin(kind::SYMLINK, [0; 2])?;
    call.buffer.push_text(Memory::Kernel(text));
    call.buffer.push_entry(directory, dentry);
    found(call)
}

/// `(struct path *, loff_t length)`
#[inline(always)]
pub fn path_truncated(hooked: &Hooked) -> Option<u32> {
    let [path, length] = hooked.arguments()?;
    hooked.on_path(kind::TRUNCATE, path, [length.0, 0])
}

/// `(idmap, struct dentry *, loff_t length, unsigned attributes, struct file *)`, for `O_TRUNC` and paths too
#[inline(always)]
pub fn file_truncated(hooked: &Hooked) -> Option<u32> {
    let [_, _, length, attributes, file] = hooked.arguments()?;
    (file != Address::NULL && attributes.0 & ATTR_OPEN == 0).then_some(())?;
    hooked.on_path(kind::TRUNCATE, path_of(file), [length.0, 0])
}

/// `(struct path *, umode_t)`
#[inline(always)]
pub fn mode_changed(hooked: &Hooked) -> Option<u32> {
    let [path, mode] = hooked.arguments()?;
    hooked.on_path(kind::CHMOD, path, [mode.0, 0])
}

/// `(struct path *, uid_t, gid_t)`
#[inline(always)]
pub fn owner_changed(hooked: &Hooked) -> Option<u32> {
    let [path, uid, gid] = hooked.arguments()?;
    hooked.on_path(kind::CHOWN, path, [uid.0, gid.0])
}

/// `(struct socket *, struct sockaddr *, int len, ...)`
#[inline(always)]
fn with_address(hooked: &Hooked, kind: u8) -> Option<u32> {
    let [socket, address, len] = hooked.arguments()?;
    let passed = Passed(Memory::Kernel(address), len.0 as u32);
    socket::report(hooked.slot(), kind, Sock::of_socket(socket), passed, hooked.result())
}

/// The same arguments, for the families that have no hook of their own.
#[inline(always)]
pub fn connecting(hooked: &Hooked) -> Option<u32> {
    let [socket, address, len] = hooked.arguments()?;
    let sock = Sock::of_socket(socket);
    (!matches!(sock.family(), AF_UNIX | AF_INET | AF_INET6 | AF_NETLINK)).then_some(())?;
    let call = hooked.begin(kind::CONNECT, [0; 2])?.on_socket(sock, Passed(Memory::Kernel(address), len.0 as u32));
    Some(call.send_in(phase::UNCONFIRMED, 0))
}

/// `(struct socket *, struct msghdr *, ...)`
#[inline(always)]
pub fn sent(hooked: &Hooked) -> Option<u32> {
    let [socket, message] = hooked.arguments()?;
    let result = Some(hooked.result()).filter(|result| !RESTARTS.contains(result))?;
    socket::report(hooked.slot(), kind::SEND, Sock::of_socket(socket), Passed::in_kernel_message(message), result)
}

/// `(struct socket *, int backlog)`
#[inline(always)]
pub fn listened(hooked: &Hooked) -> Option<u32> {
    let [socket] = hooked.arguments()?;
    socket::report(hooked.slot(), kind::LISTEN, Sock::of_socket(socket), Passed::NOTHING, hooked.result())
}

/// `(struct socket *, struct msghdr *, ...)`, whose iterator has moved past what was read
#[inline(always)]
pub fn received(hooked: &Hooked) -> Option<u32> {
    let len = tap::may_be_tapped().then(|| hooked.result()).filter(|len| *len > 0)? as u64;
    let [socket, message] = hooked.context.load::<[u64; 2]>().map(Address);
    let (vector, offset): (u64, u64) = (message.read(&LAYOUT.message_vector), message.read(&LAYOUT.message_offset));
    // A single buffer is kept as its own address. An array moves on from a buffer once that is full.
    let [start, filled] = match offset {
        _ if vector.cast_signed() > 0 => [vector, offset],
        0 => Address(vector - 16).load(),
        _ => [Address(vector).load(), offset],
    };
    let readable = if filled >= len { len } else { 0 };
    tap::received(hooked.slot(), Sock::of_socket(socket), start + filled - len, readable, len)
}

/// `(uid_t)`
#[inline(always)]
pub fn uid_set(hooked: &Hooked) -> Option<u32> {
    let [uid] = hooked.arguments()?;
    control::uid_set(hooked.slot(), uid.0 as u32, uid.0 as u32, hooked.result())
}

/// `(uid_t real, uid_t effective, ...)`
#[inline(always)]
pub fn uids_set(hooked: &Hooked) -> Option<u32> {
    let [real, effective] = hooked.arguments()?;
    control::uid_set(hooked.slot(), real.0 as u32, effective.0 as u32, hooked.result())
}

/// `(struct task_struct *, ...)`
#[inline(always)]
pub fn attached(hooked: &Hooked) -> Option<u32> {
    let [target] = hooked.arguments()?.map(Task);
    control::reached(hooked.slot(), kind::TRACE, target, [target.tgid().into(), 0], hooked.result())
}

/// `(struct task_struct *, unsigned mode)`, for `process_vm_readv` and `/proc/PID/mem` alike
#[inline(always)]
pub fn memory_reached(hooked: &Hooked) -> Option<u32> {
    let [target, mode] = hooked.arguments()?;
    let (pid, result) = (Task(target).tgid(), hooked.pointer().err().unwrap_or(0));
    (mode.0 & PTRACE_MODE_ATTACH != 0 && pid != Task::current().tgid()).then_some(())?;
    control::reached(hooked.slot(), kind::TRACE, Task(target), [pid.into(), 0], result)
}

/// `(int signal, struct kernel_siginfo *, struct task_struct *)`. `signal_generate` sees those that are allowed.
#[inline(always)]
pub fn signal_checked(hooked: &Hooked) -> Option<u32> {
    let [signal, info, target] = hooked.arguments()?;
    if hooked.result() < 0 {
        control::signalled(hooked.slot(), signal.0, info, Task(target), hooked.result())
    } else {
        settle()
    }
}

/// `(char *source, struct path *, char *type, unsigned long flags, ...)`
#[inline(always)]
pub fn mounted(hooked: &Hooked) -> Option<u32> {
    let [source, path, _, flags] = hooked.arguments()?;
    let is_reported_below = flags.0 & MS_MOVE != 0 && hooked.result() == 0;
    let call = (!is_reported_below).then(|| hooked.begin(kind::MOUNT, [0; 2]))??.with_result(hooked.result());
    call.buffer.push_text(Memory::Kernel(source));
    call.buffer.push_path(path);
    Some(call.send())
}

/// `(struct path *from, struct path *to, ...)`. By now the first leads to the second, so only that is given.
#[inline(always)]
pub fn mount_moved(hooked: &Hooked) -> Option<u32> {
    let [_, path] = hooked.arguments()?;
    let call = hooked.begin(kind::MOUNT, [0; 2])?.with_result(hooked.result());
    call.buffer.push_text(Memory::User(0));
    call.buffer.push_path(path);
    Some(call.send())
}

/// `(struct path *, int flags)`
#[inline(always)]
pub fn unmounting(hooked: &Hooked) -> Option<u32> {
    let [path] = hooked.arguments()?;
    let call = hooked.begin(kind::UNMOUNT, [0; 2])?;
    call.buffer.push_path(path);
    asked(call)
}

/// `(int command, ...)`
#[inline(always)]
pub fn bpf_called(hooked: &Hooked) -> Option<u32> {
    let [command] = hooked.arguments()?;
    control::bpf_called(hooked.slot(), command.0 as u32, hooked.result())
}
