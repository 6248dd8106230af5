//! An agent that does what each line of its input says, and answers with a number.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use rusqlite::Connection;

#[derive(Default)]
struct Puppet {
    socket: Option<UnixStream>,
    database: Option<Connection>,
    running: Option<Child>,
}

pub fn obey() {
    let mut puppet = Puppet::default();
    for line in std::io::stdin().lines() {
        let words: Vec<String> = serde_json::from_str(&line.unwrap()).unwrap();
        println!("{}", puppet.take(&Vec::from_iter(words.iter().map(String::as_str))));
    }
}

impl Puppet {
    fn take(&mut self, words: &[&str]) -> i32 {
        match *words {
            ["run", program, ref arguments @ ..] => {
                let mut command = Command::new(program);
                return command.args(arguments).stdin(Stdio::null()).output().unwrap().status.code().unwrap();
            }
            ["start", script] => {
                self.running = Some(Command::new("/bin/sh").args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap())
            }
            ["type", text] => {
                self.running.as_mut().unwrap().stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap()
            }
            ["wait"] => return self.running.take().unwrap().wait().unwrap().code().unwrap(),
            ["connect", path] => self.socket = Some(UnixStream::connect(path).unwrap()),
            ["send", length, body, times] => {
                let frame = [&length.parse::<u32>().unwrap().to_be_bytes(), body.as_bytes()].concat();
                let socket = self.socket.as_mut().unwrap();
                return (0..super::number(times)).try_for_each(|_| socket.write_all(&frame)).is_err().into();
            }
            ["read", path] => return File::open(path).is_err().into(),
            ["append", path, text] => {
                std::fs::create_dir_all(std::path::absolute(path).unwrap().parent().unwrap()).unwrap();
                File::options().append(true).create(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
            }
            ["sql", path, statements] => {
                std::fs::create_dir_all(std::path::absolute(path).unwrap().parent().unwrap()).unwrap();
                let database = self.database.get_or_insert_with(|| Connection::open(path).unwrap());
                // Any lock of a reader's would show as an error.
                database.busy_timeout(std::time::Duration::ZERO).unwrap();
                database.execute_batch(statements).unwrap();
            }
            _ => panic!("no such order: {words:?}"),
        }
        0
    }
}
