//! Making a sensor: choosing its hooks, proving them, and finding what is running already.

use anyhow::{Context, Result, anyhow, bail};
use witness_common::tables::census::{ADMIT, ENLIST};
use witness_common::tables::lane;
use witness_common::tables::state::BOUNDARY;

use super::census::{self, Running};
use super::decode::{Decoded, Decoder, Origin};
use super::handoff::{Followed, HandOffs};
use super::hooks::Tables;
use super::loss::Losses;
use super::unit::Unit;
use super::{Descriptors, HookSet, Hooks, Host, Scope, Sensor, canary};
use crate::event::{Label, Time};

impl Sensor {
    /// With no set asked for, the better one that works here. Nothing is watched until [`Self::watch`].
    pub fn attach(host: &Host, scopes: Vec<Scope>, asked: Option<HookSet>) -> Result<Self> {
        // Where a function hook can be preempted, the kernel skips it for every other thread on that CPU.
        let preferred =
            (asked.is_none() && !host.preemptible).then(|| Self::prove(host, scopes.clone(), HookSet::Functions));
        if let Some(Ok(sensor)) = preferred {
            return Ok(sensor);
        }
        let set = asked.unwrap_or(HookSet::Syscalls);
        let advice = match set {
            HookSet::Functions => "use --hooks auto",
            HookSet::Syscalls => {
                "Witness needs 5.15 or later, and root with CAP_BPF and CAP_PERFMON, which containers often lack"
            }
        };
        Self::prove(host, scopes, set)
            .map_err(|error| anyhow!("the {set} hooks do not work on Linux {} ({error:#}): {advice}", host.kernel))
    }

    /// Attaches a set of hooks, and has it see the canary.
    pub fn prove(host: &Host, scopes: Vec<Scope>, set: HookSet) -> Result<Self> {
        let mut sensor = Self::new(host, Hooks::attach(host, set, &scopes)?, scopes)?;
        sensor.canary = Some(Origin { scope: Label::new("canary"), handed_off: None });
        canary::fly()?;
        let mut seen = Vec::new();
        let mut sort = |sensor: &mut Self, decoded: &mut Vec<Decoded>, lane| {
            if lane != lane::CANARY {
                return sensor.pass_on(decoded, lane);
            }
            seen.extend(decoded.drain(..).filter_map(|decoded| match decoded {
                Decoded::Observation(observation) | Decoded::Exec(observation, _) => Some(observation.event),
                Decoded::Received(_) => None,
            }));
            Ok(())
        };
        for _ in 0..Self::DRAINS_IN_A_RING {
            if !sensor.read_ring(&mut sort)? {
                break;
            }
        }
        sensor.canary = None;
        if let Some(unseen) = canary::unseen(&seen) {
            bail!("they saw no {unseen} from the canary");
        }
        Ok(sensor)
    }

    /// Carries on with the hooks and the ring of an earlier recorder, which proved them.
    pub fn inherit(host: &Host, scopes: Vec<Scope>, descriptors: Descriptors) -> Result<Self> {
        Self::new(host, Hooks::inherit(descriptors), scopes)
    }

    fn new(host: &Host, hooks: Hooks, scopes: Vec<Scope>) -> Result<Self> {
        let tables = Tables::of(&hooks)?;
        hooks.census(ENLIST, host.home, 0)?.context("the probes cannot find processes through /proc")?;
        let labels: Vec<Label> = scopes.iter().map(|scope| scope.label().clone()).collect();
        let decoder = Decoder::new(host.home);
        let inherited = Some(tables.get(BOUNDARY)?).filter(|boundary| *boundary != 0);
        let counted_at = inherited.map_or_else(Time::now, |boundary| decoder.clock.wall(boundary));
        Ok(Self {
            ring: hooks.map("EVENTS")?,
            origins: labels.iter().map(|scope| Origin { scope: scope.clone(), handed_off: None }).collect(),
            decoder,
            hand_offs: HandOffs::new(Followed::new(host.cgroups.clone(), &tables)?),
            digests: Default::default(),
            losses: Losses::new(labels, counted_at),
            boundary: u64::MAX,
            has_missed: false,
            canary: None,
            callers: Default::default(),
            hooks,
            tables,
            scopes,
        })
    }

    /// Everything that the scopes do after this returns is seen. `followed` gives the units that an earlier recorder
    /// followed for a scope. Returns the processes that were running already, each with its scope.
    pub fn watch(
        &mut self,
        host: &Host,
        followed: impl Fn(&Label) -> Result<Vec<String>>,
    ) -> Result<Vec<(u32, Label)>> {
        let mut cgroups = Vec::new();
        for (index, scope) in (0..).zip(&self.scopes) {
            // Names first, then ids, so that a cgroup which is made in between is not missed.
            scope.names().iter().try_for_each(|name| self.tables.awaited.insert(name, &index, 0))?;
            for cgroup in scope.cgroups() {
                // One that has gone since it was listed has no id.
                cgroup.id().iter().try_for_each(|id| self.tables.cgroups.insert(id, &index, 0))?;
                cgroups.push((cgroup, index));
            }
            for unit in followed(scope.label())?.iter().filter_map(|label| Unit::of_label(label)) {
                self.hand_offs.followed.follow(&unit, index, true, &mut self.tables)?;
            }
        }
        cgroups.extend(self.hand_offs.followed.adopt_running(&mut self.tables)?);
        if self.scopes.iter().all(Scope::is_transient) {
            return Ok(Vec::new());
        }
        let own_lane = |process: &Running| {
            let holding = cgroups.iter().filter(|(cgroup, _)| cgroup.holds(&process.cgroup));
            let innermost = holding.max_by_key(|(cgroup, _)| cgroup.path().as_os_str().len()).map(|(_, lane)| *lane);
            innermost.or_else(|| Some(self.scopes.iter().position(|scope| scope.user() == Some(process.uid))? as u32))
        };
        let mut found = Vec::new();
        for (process, lane) in census::with_lanes(&Running::all(&host.cgroups), own_lane) {
            let arguments = process.arguments();
            if self.hooks.census(ADMIT, process.pid, lane)?.is_some() {
                self.decoder.found_arguments.insert(process.pid, arguments);
                found.extend(self.scopes.get(lane::scope(lane) as usize).map(|it| (process.pid, it.label().clone())));
            }
        }
        Ok(found)
    }
}
