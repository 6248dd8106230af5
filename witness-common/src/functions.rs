//! The kernel functions of the `functions` hooks.
//!
//! Each is called through a pointer or from another file, or is too large to be inlined. The canary makes sure.

/// Calls `$then` with one row for each program: its name, when it runs, its handler, and the function's names in
/// the kernels that have it.
#[macro_export]
macro_rules! with_functions {
    ($then:ident) => {
        $then! {
            opened fexit opened ["do_filp_open", "do_file_open"]
            handle_opened fexit handle_opened ["do_file_open_root"]
            exec_prepared fexit exec_prepared ["alloc_bprm"]
            exec_tried fexit exec_tried ["bprm_execve"]

            unlinked fexit finished ["do_unlinkat", "filename_unlinkat"]
            unlink_found fentry unlink_found ["security_path_unlink"]
            unlink_asked fentry unlink_asked ["do_unlinkat", "filename_unlinkat"]
            rmdir_done fexit finished ["do_rmdir", "filename_rmdir"]
            rmdir_found fentry rmdir_found ["security_path_rmdir"]
            rmdir_asked fentry rmdir_asked ["do_rmdir", "filename_rmdir"]
            mkdir_done fexit finished ["do_mkdirat", "filename_mkdirat"]
            mkdir_found fentry mkdir_found ["security_path_mkdir"]
            mkdir_asked fentry mkdir_asked ["do_mkdirat", "filename_mkdirat"]
            renamed fexit finished ["do_renameat2", "filename_renameat2"]
            rename_found fentry rename_found ["security_path_rename"]
            rename_asked fentry rename_asked ["do_renameat2", "filename_renameat2"]
            linked fexit finished ["do_linkat", "filename_linkat"]
            link_found fentry link_found ["security_path_link"]
            link_asked fentry link_asked ["do_linkat", "filename_linkat"]
            symlinked fexit finished ["do_symlinkat", "filename_symlinkat"]
            symlink_found fentry symlink_found ["security_path_symlink"]
            symlink_asked fentry symlink_asked ["do_symlinkat", "filename_symlinkat"]
            path_truncated fexit path_truncated ["vfs_truncate"]
            file_truncated fexit file_truncated ["do_truncate"]
            mode_changed fexit mode_changed ["chmod_common"]
            owner_changed fexit owner_changed ["chown_common"]

            inet_stream fexit connected ["inet_stream_connect"]
            inet_datagram fexit connected ["inet_dgram_connect"]
            unix_stream fexit connected ["unix_stream_connect"]
            unix_datagram fexit connected ["unix_dgram_connect"]
            other_connect fentry connecting ["security_socket_connect"]
            inet_sent fexit sent ["inet_sendmsg"]
            inet6_sent fexit sent ["inet6_sendmsg"]
            unix_sent fexit sent ["unix_dgram_sendmsg"]
            inet_bound fexit bound ["inet_bind"]
            inet6_bound fexit bound ["inet6_bind"]
            inet_listened fexit listened ["inet_listen"]
            unix_listened fexit listened ["unix_listen"]
            inet_received fexit received ["inet_recvmsg"]
            inet6_received fexit received ["inet6_recvmsg"]
            unix_received fexit received ["unix_stream_recvmsg"]

            uid_set fexit uid_set ["__sys_setuid"]
            reuid_set fexit uids_set ["__sys_setreuid"]
            resuid_set fexit uids_set ["__sys_setresuid"]
            attached fexit attached ["ptrace_attach"]
            memory_reached fexit memory_reached ["mm_access"]
            signal_checked fexit signal_checked ["check_kill_permission"]
            mounted fexit mounted ["path_mount"]
            mount_moved fexit mount_moved ["do_move_mount"]
            unmounted fexit finished ["path_umount"]
            unmounting fentry unmounting ["path_umount"]
            bpf_called fexit bpf_called ["__sys_bpf"]
        }
    };
}

pub struct Function {
    pub program: &'static str,
    pub names: &'static [&'static str],
}

macro_rules! table {
    ($($program:ident $when:ident $handler:ident $names:tt)*) => {
        /// In the order in which they are attached: a result's hook before its attempt's.
        pub const FUNCTIONS: &[Function] = &[$(Function { program: stringify!($program), names: &$names }),*];

        /// The index of each program in [`FUNCTIONS`].
        #[expect(non_camel_case_types, reason = "the variants are the programs' own names")]
        pub enum Index {
            $($program),*
        }
    };
}

with_functions!(table);
