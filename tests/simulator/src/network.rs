//! Links are ordered streams. A message may be late or repeated; once one is lost, so are all after it.

use futures::StreamExt;
use quoron_agent::Link;
use quoron_engine::time::Micros;
use quoron_engine::{LinkId, Order};
use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::attach_response::Message as Ordered;
use quoron_proto::agent::{AttachRequest, AttachResponse};
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::leader::Input;
use crate::tally::Count;
use crate::world::{Verdict, World, trace};

pub struct Wire {
    pub agent: usize,
    /// Which of the agent's processes opened it.
    pub life: u32,
    term: u64,
    from_agent: Option<UnboundedReceiver<AttachRequest>>,
    to_agent: Option<UnboundedSender<AttachResponse>>,
    /// Nothing arrives before these times, on the way to the leader and back.
    up_from: Micros,
    down_from: Micros,
    is_broken: bool,
    /// The latest renewal: its number, and when it was sent.
    renewal: (u64, Micros),
    to_repeat_up: Option<Said>,
    to_repeat_down: Option<Ordered>,
}

impl World {
    fn latency(&mut self) -> Micros {
        let longest = if self.unlucky(self.climate.slow_message_odds) { 3000 } else { 8 };
        self.milliseconds(0..longest)
    }

    pub fn dial(&mut self, agent: usize, reply: oneshot::Sender<Link>) {
        let (life, arrival) = (self.hosts[agent].life, (self.now + self.latency()).max(self.hosts[agent].mute_until));
        self.at(arrival, move |world| {
            match world.find_leader().filter(|_| !reply.is_closed()) {
                Some(term) => drop(reply.send(world.open_link(agent, life, term))),
                None => drop(reply),
            }
            world.poll_agent(agent)
        });
    }

    fn open_link(&mut self, agent: usize, life: u32, term: u64) -> Link {
        let ((sender, from_agent), (to_agent, receiver)) = (unbounded_channel(), unbounded_channel());
        let link = self.wires.len();
        trace!(self, "agent-{agent} opens link {link} to term {term}");
        self.hosts[agent].link = Some(link);
        self.wires.push(Wire {
            agent,
            life,
            term,
            from_agent: Some(from_agent),
            to_agent: Some(to_agent),
            up_from: 0,
            down_from: 0,
            is_broken: false,
            renewal: (0, 0),
            to_repeat_up: None,
            to_repeat_down: None,
        });
        if self.unlucky(self.climate.slow_link_odds) {
            self.wires[link].up_from = self.now + self.milliseconds(0..4000);
        }
        Link { sender, receiver: UnboundedReceiverStream::new(receiver).boxed() }
    }

    /// Puts on its way what an agent has said.
    pub fn take_from_agent(&mut self, agent: usize) {
        let Some(link) = self.hosts[agent].link else { return };
        while let Some(from_agent) = &mut self.wires[link].from_agent {
            match from_agent.try_recv() {
                Ok(request) => request.message.into_iter().for_each(|said| self.send_said(link, said)),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    self.wires[link].from_agent = None;
                    self.send_up(link, None);
                }
            }
        }
    }

    fn send_said(&mut self, link: usize, said: Said) {
        if let Said::Renew(renew) = said {
            self.wires[link].renewal = (renew.sequence, self.now);
        }
        let keeps = self.unlucky(self.climate.repeat_odds) && !matches!(said, Said::Hello(_));
        let kept = keeps.then(|| said.clone());
        self.send_up(link, Some(said));
        self.wires[link].to_repeat_up = kept.or(self.wires[link].to_repeat_up.take());
        if let Some(said) = self.wires[link].to_repeat_up.take_if(|_| self.random.u8(..3) == 0) {
            self.tally.note(Count::RepeatedMessages);
            self.send_up(link, Some(said));
        }
    }

    /// `None` is the end of the stream.
    fn send_up(&mut self, link: usize, said: Option<Said>) {
        let (latency, wire) = (self.latency(), &mut self.wires[link]);
        wire.up_from = wire.up_from.max(self.now + latency).max(self.hosts[wire.agent].mute_until);
        let (arrival, term, agent) = (wire.up_from, wire.term, wire.agent);
        self.at(arrival, move |world| match said {
            None => world.tell_leader(term, Input::HangUp(link as LinkId)),
            Some(_) if world.wires[link].is_broken => {
                world.tally.note(Count::LostMessages);
                Ok(())
            }
            Some(said) => {
                trace!(world, "term {term} hears on link {link} from agent-{agent}: {}", describe_said(&said));
                let is_late = matches!(said, Said::Hello(_)) && world.hosts[agent].link != Some(link);
                world.tally.add(Count::LateHellos, is_late);
                world.tell_leader(term, Input::Said(link as LinkId, said))
            }
        });
    }

    pub fn send_order(&mut self, Order { link, message }: Order) {
        let (link, closes) = (link as usize, matches!(message, Ordered::Rejection(_)));
        if self.unlucky(self.climate.repeat_odds) {
            self.wires[link].to_repeat_down = Some(message.clone());
        }
        self.send_down(link, Some(message));
        if closes {
            self.send_down(link, None);
        } else if let Some(message) = self.wires[link].to_repeat_down.take_if(|_| self.random.u8(..3) == 0) {
            self.tally.note(Count::RepeatedMessages);
            self.send_down(link, Some(message));
        }
    }

    fn send_down(&mut self, link: usize, order: Option<Ordered>) {
        let (latency, wire) = (self.latency(), &mut self.wires[link]);
        wire.down_from = wire.down_from.max(self.now + latency).max(self.hosts[wire.agent].deaf_until);
        let arrival = wire.down_from;
        self.at(arrival, move |world| world.deliver(link, order));
    }

    pub fn deliver(&mut self, link: usize, order: Option<Ordered>) -> Verdict {
        let wire = &mut self.wires[link];
        let (agent, (sequence, asked)) = (wire.agent, wire.renewal);
        if let Some(unread) = &mut self.hosts[agent].unread {
            unread.push((link, order));
            return Ok(());
        }
        let Some(order) = order else {
            wire.to_agent = None;
            return self.poll_agent(agent);
        };
        let Some(to_agent) = wire.to_agent.clone().filter(|sender| !sender.is_closed() && !wire.is_broken) else {
            self.tally.note(Count::LostMessages);
            return Ok(());
        };
        trace!(self, "agent-{agent} hears on link {link}: {}", describe_order(&order));
        let renews = matches!(order, Ordered::Grant(grant) if grant.sequence == sequence);
        let _ = to_agent.send(AttachResponse { message: Some(order) });
        self.poll_agent(agent)?;
        if renews && !to_agent.is_closed() {
            self.note_renewal(agent, asked);
        }
        Ok(())
    }

    /// What is under way is lost, and each end learns of it late or never.
    pub fn break_link(&mut self, link: usize) {
        trace!(self, "link {link} breaks");
        self.wires[link].is_broken = true;
        if self.random.bool() {
            self.send_up(link, None);
        }
        if self.random.bool() {
            self.send_down(link, None);
        }
    }

    pub fn end_links_of(&mut self, term: u64) {
        let links: Vec<_> = self.hosts.iter().filter_map(|host| host.link).collect();
        for link in links {
            // A host that loses its power closes no connection.
            if self.wires[link].term == term && !self.unlucky(4) {
                self.send_down(link, None);
            }
        }
    }
}

fn describe_said(said: &Said) -> String {
    let report = |report: &quoron_proto::agent::Report| {
        let result = report.result.clone().unwrap_or_default();
        format!("fence {} step {} {:?}", report.fence, result.step, result.state())
    };
    match said {
        Said::Hello(hello) => {
            let session = hello.profile.as_ref().map_or("", |profile| &profile.session);
            let reports: Vec<_> = hello.reports.iter().map(report).collect();
            format!("Hello of {session}, fences {:?}, reports {reports:?}", hello.fences)
        }
        Said::Report(said) => format!("Report of {}", report(said)),
        other => format!("{other:?}"),
    }
}

fn describe_order(order: &Ordered) -> String {
    match order {
        Ordered::Assignment(assignment) => format!("Assignment of fence {}", assignment.fence),
        other => format!("{other:?}"),
    }
}
