//! Gives a test a loopback interface of its own, where the default ports are free.

use std::os::fd::AsRawFd;
use std::process::Command;
use std::{env, mem, net::UdpSocket, thread};

const INSIDE: &str = "INSIDE_NAMESPACE";

/// With its own process ids, nothing that a test starts outlives it.
const FLAGS: [&str; 5] = [
    "--map-root-user",
    "--net",
    "--pid",
    "--kill-child",
    "--mount-proc",
];

/// Runs the calling test again in new namespaces, and `test` there.
pub fn isolated(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        raise_loopback();
        return test();
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(FLAGS);
        command
    };
    if !unshare().arg("true").status().is_ok_and(|it| it.success()) {
        // A container's default filter of system calls forbids them.
        return eprintln!("not tested: this system allows no new namespaces");
    }
    let mut again = unshare();
    again.arg(env::current_exe().unwrap()).env(INSIDE, "1");
    let (code, output, error) = super::outcome(again.args(["--exact", &this_test()]));
    assert!(
        code == Some(0) && output.contains("1 passed"),
        "{output}{error}"
    );
}

pub fn this_test() -> String {
    thread::current().name().unwrap().into()
}

#[allow(unsafe_code, reason = "the standard library has no ioctl")]
fn raise_loopback() {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    // SAFETY: all zeros are a valid `ifreq`, and it outlives the call.
    let result = unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    assert_eq!(result, 0);
}
