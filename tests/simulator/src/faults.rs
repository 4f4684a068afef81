//! What goes wrong, and how often.

use fastrand::Rng;
use quoron_engine::time::{DAY, Micros, Now, SECOND};

use crate::leader::{SERVERS, Trap};
use crate::tally::Count;
use crate::world::{MIDNIGHT, Seconds, Verdict, World, trace};

/// The most by which a clock is off, short of a leap.
const MAX_CLOCK_ERROR: Micros = 4 * SECOND;
const LEAP: Micros = 2 * DAY;
const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
enum Fault {
    LeaderLoss,
    BrokenLink,
    Partition,
    Crash,
    Freeze,
    Shutdown,
    ClockStep,
    ClockLeap,
}

/// What sets one seed apart. Each leaves some faults out, as they would hide what others bring to light.
/// Odds are one in so many.
#[derive(Debug)]
pub struct Climate {
    pub healed: bool,
    pub length: Micros,
    pub agents: usize,
    pub tasks: usize,
    pub concurrent: u32,
    pub pool: u32,
    pub commit_milliseconds: Micros,
    pub edit_milliseconds: Micros,
    fault_milliseconds: Micros,
    faults: Vec<Fault>,
    pub slow_commit_odds: u32,
    pub slow_message_odds: u32,
    pub slow_link_odds: u32,
    pub repeat_odds: u32,
    pub long_step_odds: u32,
    pub failure_odds: u32,
}

pub fn is_leap(now: Now) -> bool {
    now.wall - now.monotonic - MIDNIGHT > MAX_CLOCK_ERROR
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Climate {
    pub fn draw(random: &mut Rng) -> Self {
        use Fault::*;
        let usual = [LeaderLoss, LeaderLoss, BrokenLink, Partition, Crash, Freeze, Shutdown, ClockStep];
        let mut faults: Vec<_> = usual.into_iter().filter(|_| random.u8(..3) > 0).collect();
        faults.extend((random.u8(..12) == 0).then_some(ClockLeap));
        Self {
            healed: false,
            length: random.i64(15..45) * SECOND,
            agents: pick(random, &[1, 2, 2, 3, 3]),
            tasks: random.usize(1..=5),
            concurrent: pick(random, &[1, 2, 3, 20]),
            pool: random.u32(2..=3),
            commit_milliseconds: pick(random, &[2, 10, 60]),
            edit_milliseconds: pick(random, &[800, 3000, 12_000]),
            fault_milliseconds: pick(random, &[1500, 4000, 9000]),
            faults,
            slow_commit_odds: pick(random, &[30, 200, NEVER]),
            slow_message_odds: pick(random, &[40, 300, NEVER]),
            slow_link_odds: pick(random, &[3, 10, NEVER]),
            repeat_odds: pick(random, &[5, 50, NEVER]),
            long_step_odds: pick(random, &[2, 5, 20]),
            failure_odds: pick(random, &[3, 10, 100]),
        }
    }
}

impl World {
    pub fn cause_trouble(&mut self) -> Verdict {
        let Some(&fault) = self.random.choice(&self.climate.faults).filter(|_| !self.climate.healed) else {
            return Ok(());
        };
        let pause = self.milliseconds(0..self.climate.fault_milliseconds);
        self.after(pause, Self::cause_trouble);
        let (agent, server) = (self.random.usize(..self.hosts.len()), self.random.usize(..SERVERS));
        let length = self.milliseconds(100..7000);
        match fault {
            Fault::LeaderLoss => match pick(&mut self.random, &[None, Some(Trap::Proposal), Some(Trap::Commit)]) {
                None => self.lose_leader(),
                trap => self.cluster.trap = trap,
            },
            Fault::BrokenLink => self.hosts[agent].link.into_iter().for_each(|link| self.break_link(link)),
            Fault::Partition => {
                let (mute, deaf) = pick(&mut self.random, &[(true, true), (true, false), (false, true)]);
                trace!(self, "agent-{agent} is cut off for {}: mute {mute}, deaf {deaf}", Seconds(length));
                let until = |is_cut| if is_cut { self.now + length } else { 0 };
                (self.hosts[agent].mute_until, self.hosts[agent].deaf_until) = (until(mute), until(deaf));
            }
            Fault::Crash if self.hosts[agent].process.is_some() => {
                self.tally.note(Count::AgentCrashes);
                return self.end_agent(agent);
            }
            Fault::Freeze if self.hosts[agent].process.is_some() => {
                trace!(self, "agent-{agent} freezes");
                self.tally.note(Count::AgentFreezes);
                self.hosts[agent].unread.get_or_insert_default();
                self.after(length, move |world| world.thaw_agent(agent));
            }
            Fault::Shutdown if let Some(process) = &self.hosts[agent].process => {
                trace!(self, "agent-{agent} is told to shut down");
                self.tally.note(Count::AgentShutdowns);
                process.shutdown.cancel();
                return self.poll_agent(agent);
            }
            Fault::Crash | Fault::Freeze | Fault::Shutdown => {}
            Fault::ClockStep => {
                self.tally.note(Count::ClockSteps);
                let error = self.random.i64(-MAX_CLOCK_ERROR..MAX_CLOCK_ERROR);
                self.set_clock(server, error);
            }
            Fault::ClockLeap => {
                self.tally.note(Count::ClockLeaps);
                self.set_clock(server, LEAP);
                self.after(length, move |world| {
                    world.set_clock(server, 0);
                    Ok(())
                });
            }
        }
        Ok(())
    }

    pub fn set_clock(&mut self, server: usize, error: Micros) {
        trace!(self, "the clock of server {server} is {} off", Seconds(error));
        self.cluster.clock_errors[server] = error;
    }

    /// The leader loses its majority. It dies, or believes for a while that it leads, or is frozen for that while.
    pub fn lose_leader(&mut self) {
        if !std::mem::take(&mut self.cluster.has_quorum) {
            return;
        }
        let term = self.cluster.term;
        trace!(self, "the leader of term {term} loses its majority");
        self.tally.note(Count::Failovers);
        let belief = if self.one_in(3) { 0 } else { self.milliseconds(0..5000) };
        let (is_frozen, last_words) = (self.random.bool(), if belief > 0 { self.milliseconds(0..300) } else { 0 });
        if let Some(leader) = self.cluster.leaders.get_mut(&term).filter(|_| is_frozen) {
            leader.frozen_until = self.now + belief;
        }
        self.after(belief + last_words, move |world| world.end_term(term));
        let longest = if self.one_in(6) { 7000 } else { 700 };
        let election = self.milliseconds(1..longest);
        self.after(election, Self::elect);
    }
}
