//! The running processes, by pid. The probes introduce each before its first event.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use witness_common::record::{Header, Parent};

use crate::event::{Actor, Label, ProcessId, Text};

const RECENT_EXITS: usize = 256;

/// Why a lane's processes are watched.
#[derive(Clone)]
pub struct Origin {
    pub scope: Label,
    pub handed_off: Option<Label>,
}

#[derive(Default)]
pub struct Actors {
    running: HashMap<u32, Arc<Actor>>,
    /// A process's last two threads can both report its exit. The second finds it afresh.
    recent_exits: VecDeque<ProcessId>,
}

fn process(header: &Header) -> ProcessId {
    ProcessId { pid: header.pid, start: header.start }
}

impl Actors {
    pub fn count(&self) -> usize {
        self.running.len()
    }

    pub fn get(&self, process: ProcessId) -> Option<&Arc<Actor>> {
        self.running.get(&process.pid).filter(|actor| actor.process == process)
    }

    pub fn has_exited(&self, header: &Header) -> bool {
        self.get(process(header)).is_none() && self.recent_exits.contains(&process(header))
    }

    /// The process as the header has it. One that was introduced to a recorder which crashed has no known program,
    /// and the event is worth more than its actor.
    pub fn of(&mut self, header: &Header, origin: &Origin) -> Arc<Actor> {
        match self.running.get_mut(&header.pid).filter(|actor| actor.process == process(header)) {
            Some(actor) => {
                if (actor.uid, actor.gid) != (header.uid, header.gid) {
                    *actor = Arc::new(Actor { uid: header.uid, gid: header.gid, ..Actor::clone(actor) });
                }
                actor.clone()
            }
            None => Arc::new(self.describe(header, origin, Parent { start: 0, pid: 0 })),
        }
    }

    /// With no program, a process runs its parent's.
    pub fn introduce(
        &mut self,
        header: &Header,
        origin: &Origin,
        parent: Parent,
        program: Option<(Text, Text)>,
    ) -> Arc<Actor> {
        let mut actor = self.describe(header, origin, parent);
        let inherited = || self.get(actor.parent).map(|parent| (parent.program.clone(), parent.alias.clone()));
        (actor.program, actor.alias) = program.or_else(inherited).unwrap_or_default();
        let actor = Arc::new(actor);
        self.running.insert(header.pid, actor.clone());
        actor
    }

    fn describe(&self, header: &Header, origin: &Origin, parent: Parent) -> Actor {
        let (process, parent) = (process(header), ProcessId { pid: parent.pid as u32, start: parent.start });
        let earlier = self.get(process).or_else(|| self.get(parent));
        Actor {
            scope: origin.scope.clone(),
            process,
            parent,
            uid: header.uid,
            gid: header.gid,
            program: Text::default(),
            alias: Text::default(),
            handed_off: earlier.and_then(|actor| actor.handed_off.clone()).or_else(|| origin.handed_off.clone()),
        }
    }

    /// For a process that has moved into a unit which its scope asked for.
    pub fn hand_off(&mut self, pid: u32, unit: Label) {
        if let Some(actor) = self.running.get_mut(&pid) {
            *actor = Arc::new(Actor { handed_off: Some(unit), ..Actor::clone(actor) });
        }
    }

    pub fn exited(&mut self, header: &Header) {
        self.running.remove(&header.pid);
        self.recent_exits.truncate(RECENT_EXITS - 1);
        self.recent_exits.push_front(process(header));
    }
}
