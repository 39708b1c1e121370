//! The commands that keep running, with a log that cannot be written and with idle clients.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use crate::build::*;
use crate::rig::*;
use crate::run::command;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BrokenLog {
    Closed,
    Full,
    Unread,
}

impl BrokenLog {
    pub const ALL: [Self; 3] = [Self::Closed, Self::Full, Self::Unread];

    /// With the end that nobody reads, which must be kept open.
    pub fn open(self) -> (Stdio, Option<UnixStream>) {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        match self {
            Self::Closed => (OwnedFd::from(writer).into(), None),
            Self::Full => (File::options().write(true).open("/dev/full").unwrap().into(), None),
            Self::Unread => {
                writer.set_nonblocking(true).unwrap();
                while writer.write(&[b'\n'; 4096]).is_ok() {}
                writer.set_nonblocking(false).unwrap();
                (OwnedFd::from(writer).into(), Some(reader))
            }
        }
    }
}

/// For a server that cannot log the port that it chose.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The value of one series, or 0 if there is none.
pub fn metric(metrics: &str, series: &str) -> f64 {
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.map_or(0.0, |value| value.parse().unwrap())
}

/// Opens more connections than the server keeps, and sends half of them `start` and no more.
/// `get` asks for a path as a real client would.
pub fn outlasts_idle_clients(port: u16, start: &[u8], get: impl Fn(&str) -> String) {
    let connect = |number: usize| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(&start[..number % 2 * start.len()]).unwrap();
        stream
    };
    let idle = Vec::from_iter((0..400).map(connect));
    assert!(get("/healthz").contains("ok"));
    for mut stream in idle {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let ended = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
    let closed = |reason| {
        metric(
            &get("/metrics"),
            &format!("nodeloss_http_closed_connections_total{{reason=\"{reason}\"}}"),
        )
    };
    assert!(closed("limit") > 0.0 && closed("timeout") > 0.0);
}

#[test]
fn the_controller_and_the_exporter_outlast_a_broken_log_and_idle_clients() {
    let Some(rig) = Rig::start("replace", &[BUILT_INS_OFF]) else { return };
    for (number, log) in BrokenLog::ALL.into_iter().enumerate() {
        let ports = [free_port(), free_port()];
        let mut controller =
            rig.controller_command(&format!("--mode replace --listen 127.0.0.1:{}", ports[0]));
        let mut exporter = command();
        exporter.env("KUBECONFIG", rig.sandbox.kubeconfig());
        exporter.args(["exporter", &format!("--listen=127.0.0.1:{}", ports[1])]);
        let running = [&mut controller, &mut exporter].map(|command| {
            let (stderr, unread) = log.open();
            (Running::logging_to(command, stderr), unread)
        });

        let name = format!("a-{number}");
        rig.sandbox.add_nodes([node(&name)]).unwrap();
        rig.run_pods(&[(&name, &name, 0)]);
        rig.kubectl(&format!("taint node {name} example.com/repair=yes:NoExecute"));
        rig.wait_for_pod(&name, is_deleted);
        for port in ports {
            eventually("readiness", || get(port, "/readyz").contains(" 200 "));
            if log == BrokenLog::Unread {
                outlasts_idle_clients(port, b"GET /healthz HTTP/1.1\r\n", |path| get(port, path));
            } else {
                eventually("the count", || {
                    metric(&get(port, "/metrics"), "nodeloss_dropped_log_lines_total") > 0.0
                });
            }
        }
        for (process, _unread) in running {
            process.stop();
        }
    }
}

#[test]
fn an_error_ends_the_process_though_nobody_reads_it() {
    for log in BrokenLog::ALL {
        let (stderr, _unread) = log.open();
        let controller =
            Running::logging_to(command().args(["controller", "--mode=shadow"]), stderr);
        assert_eq!(controller.exit_code(), Some(2), "{log:?}");
    }
}
