use witness_tests::{Recorder, Rig, Run, the, wait_until};

use crate::account::Account;
use crate::rig;

fn watch_agent(rig: &Rig, user: &Account) -> Recorder {
    rig.start(&mut rig.witnessd(&["--unit", &format!("{}/agent", user.uid)]))
}

#[test]
fn work_started_through_the_users_manager_is_watched_and_the_operators_own_is_not() {
    let rig = rig();
    let user = Account::create(&rig, "delegator").with_manager();
    user.install_unit("operators.service", "[Service]\nType=oneshot\nExecStart=/bin/touch %h/operators-unit\n");
    let recorder = watch_agent(&rig, &user);
    user.as_agent(
        r"systemctl --user status operators || :
        systemctl --user list-units
        systemd-run --user --wait touch waited
        systemd-run --user --no-block touch unwaited
        systemd-run --user --scope touch scoped
        systemd-run --user --on-active=2 --timer-property=AccuracySec=1ms touch timed
        printf '[Service]\nExecStart=/bin/touch written\n' > .config/systemd/user/written.service
        systemctl --user daemon-reload
        systemctl --user start written",
    );
    user.shell("systemd-run --user --wait touch operators-run; systemctl --user start operators").succeed();
    let made = ["waited", "unwaited", "scoped", "timed", "written"].map(|name| user.home().join(name));
    wait_until("all the work is done", || made.iter().all(|path| path.exists()));
    recorder.stop();
    rig.verify().exits(0);
    let events = rig.events();
    for path in made {
        let open = the(events.kind("open").on(&path));
        assert_eq!(open["scope"], format!("{}/agent.service", user.uid));
        the(events.execs().with("pid", open["pid"].clone()).with("program", "/usr/bin/touch"));
        assert!(open["handed_off"].is_string(), "{open}");
    }
    assert_eq!(events.kind("hand-off").len(), 5);
    assert_eq!(events.execs().with("program", "/usr/bin/touch").len(), 5);
    assert!(rig.log(&["--path", "operators-"]).is_empty());
}

#[test]
fn a_timer_that_outlives_the_recorder_is_followed_by_the_next() {
    let rig = rig();
    let user = Account::create(&rig, "planner").with_manager();
    let recorder = watch_agent(&rig, &user);
    user.as_agent("systemd-run --user --unit later --on-active=1d touch late");
    recorder.stop();
    let recorder = watch_agent(&rig, &user);
    user.shell("systemctl --user start --wait later.service").succeed();
    recorder.stop();
    assert_eq!(the(rig.events().on(user.home().join("late")))["handed_off"], format!("{}/later.service", user.uid));
}

#[test]
fn work_for_cron_at_and_a_sockets_template_is_a_gap_that_names_them() {
    let rig = rig();
    let user = Account::create(&rig, "scheduler").with_manager();
    let recorder = watch_agent(&rig, &user);
    user.as_agent("crontab -l || :; atq");
    rig.await_path("/var/spool/cron/atjobs");
    rig.verify().exits(0);
    user.as_agent("echo '0 0 1 1 * true' | crontab -; echo true | at now + 1 day");
    user.as_agent("cd .config/systemd/user; : > each.socket; : > each@.service");
    recorder.stop();
    rig.verify().exits(3);
    let mut receivers = rig.events().kind("gap").field("receiver");
    receivers.dedup();
    assert_eq!(receivers, ["cron", "at", &format!("systemd ({}/each@.service)", user.uid)]);
}
