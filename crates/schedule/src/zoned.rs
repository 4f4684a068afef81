//! The daylight saving rules: from a calendar's wall times to instants, in Unix seconds.

use std::iter;
use std::ops::Range;

use crate::Zone;
use crate::calendar::Calendar;

pub(crate) struct Zoned<'a> {
    pub calendar: &'a Calendar,
    pub zone: &'a Zone,
}

/// The part of a range of instants in which the zone's offset stays the same.
struct Piece {
    instants: Range<i64>,
    offset: i64,
    /// The one fire that stands in for all fixed times which the clocks have just skipped.
    catch_up: Option<i64>,
    /// The wall times whose matches fire, apart from `catch_up`.
    walls: Range<i64>,
}

impl Zoned<'_> {
    pub fn first(&self, instants: Range<i64>) -> Option<i64> {
        self.pieces(instants)
            .find_map(|piece| piece.catch_up.or_else(|| Some(self.calendar.first(&piece.walls)? - piece.offset)))
    }

    pub fn last(&self, instants: Range<i64>) -> Option<i64> {
        let mut instants = self.calendar.near_its_years(instants);
        while !instants.is_empty() {
            let piece = self.piece_at(instants.end - 1, &instants);
            let last = self.calendar.last(&piece.walls).map(|wall| wall - piece.offset);
            if let Some(fire) = last.or(piece.catch_up) {
                return Some(fire);
            }
            instants.end = piece.instants.start;
        }
        None
    }

    pub fn count(&self, instants: Range<i64>) -> u64 {
        self.pieces(instants).map(|piece| u64::from(piece.catch_up.is_some()) + self.calendar.count(&piece.walls)).sum()
    }

    fn pieces(&self, instants: Range<i64>) -> impl Iterator<Item = Piece> {
        let mut instants = self.calendar.near_its_years(instants);
        iter::from_fn(move || {
            let piece = (!instants.is_empty()).then(|| self.piece_at(instants.start, &instants))?;
            instants.start = piece.instants.end;
            Some(piece)
        })
    }

    fn piece_at(&self, instant: i64, within: &Range<i64>) -> Piece {
        let stretch = self.zone.stretch_at(instant);
        let instants = within.start.max(stretch.start)..within.end.min(stretch.end);
        let offset = stretch.offset;
        let mut walls = instants.start + offset..instants.end + offset;
        let mut catch_up = None;
        if !self.calendar.follows_wall_clock {
            let reached_before = stretch.start + self.zone.offset_at(stretch.start - 1);
            let skipped = reached_before..walls.start;
            if instants.start == stretch.start && self.calendar.first(&skipped).is_some() {
                catch_up = Some(stretch.start);
                // A match at the very end of the gap is the same fire.
                walls.start += 1;
            }
            // What the clocks showed before they went back has fired already.
            walls.start = walls.start.max(reached_before);
        }
        Piece { instants, offset, catch_up, walls }
    }
}
