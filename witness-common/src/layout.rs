//! Where the running kernel keeps each field that the probes read. Rust has no CO-RE, so the recorder
//! looks these up in BTF and hands them over as a read-only global, which the verifier treats as constants.

use bytemuck::{Pod, Zeroable};

macro_rules! layout {
    ($($name:ident: $structure:literal $member:literal,)*) => {
        /// Byte offsets of kernel struct members.
        #[repr(C)]
        #[derive(Clone, Copy, Pod, Zeroable)]
        pub struct Layout {
            $(pub $name: u32,)*
        }

        impl Layout {
            /// Asks `offset_of(structure, member)` for every field. A member may be a dotted path.
            pub fn resolve<E>(mut offset_of: impl FnMut(&str, &str) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self { $($name: offset_of($structure, $member)?,)* })
            }
        }
    };
}

layout! {
    task_pid: "task_struct" "pid",
    task_tgid: "task_struct" "tgid",
    task_leader: "task_struct" "group_leader",
    task_parent: "task_struct" "real_parent",
    task_start: "task_struct" "start_boottime",
    task_exec_id: "task_struct" "self_exec_id",
    task_exit_code: "task_struct" "exit_code",
    task_cred: "task_struct" "cred",
    task_signal: "task_struct" "signal",
    task_mm: "task_struct" "mm",
    task_fs: "task_struct" "fs",
    task_files: "task_struct" "files",
    task_nsproxy: "task_struct" "nsproxy",
    cred_euid: "cred" "euid.val",
    cred_egid: "cred" "egid.val",
    signal_live: "signal_struct" "live.counter",
    signal_flags: "signal_struct" "flags",
    signal_exit_code: "signal_struct" "group_exit_code",
    mm_arg_start: "mm_struct" "arg_start",
    mm_arg_end: "mm_struct" "arg_end",
    mm_exe_file: "mm_struct" "exe_file",
    binprm_filename: "linux_binprm" "filename",
    binprm_interp: "linux_binprm" "interp",
    fs_root: "fs_struct" "root",
    fs_pwd: "fs_struct" "pwd",
    files_table: "files_struct" "fdt",
    table_size: "fdtable" "max_fds",
    table_files: "fdtable" "fd",
    file_path: "file" "f_path",
    file_mode: "file" "f_mode",
    file_inode: "file" "f_inode",
    path_mount: "path" "mnt",
    path_dentry: "path" "dentry",
    dentry_parent: "dentry" "d_parent",
    dentry_name: "dentry" "d_name.name",
    dentry_hashed: "dentry" "d_hash.pprev",
    dentry_inode: "dentry" "d_inode",
    dentry_superblock: "dentry" "d_sb",
    inode_mode: "inode" "i_mode",
    inode_number: "inode" "i_ino",
    superblock_type: "super_block" "s_type",
    filesystem_name: "file_system_type" "name",
    mount_vfsmount: "mount" "mnt",
    mount_root: "mount" "mnt.mnt_root",
    mount_parent: "mount" "mnt_parent",
    mount_point: "mount" "mnt_mountpoint",
    nsproxy_mounts: "nsproxy" "mnt_ns",
    mounts_root: "mnt_namespace" "root",
    cgroup_parent: "cgroup" "self.parent",
    cgroup_node: "cgroup" "kn",
    cgroup_hierarchy: "cgroup" "root",
    hierarchy_id: "cgroup_root" "hierarchy_id",
    node_id: "kernfs_node" "id",
    node_name: "kernfs_node" "name",
}
