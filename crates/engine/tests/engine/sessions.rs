use quoron_engine::limits::MAX_SESSIONS_PER_OWNER;
use quoron_engine::time::micros;
use quoron_engine::{Reason, Refusal};
use quoron_proto::time::proto_duration;
use quoron_proto::v1::{CreateTokenRequest, Role, Token, TokenKind};
use quoron_taskfile::scalar::parse_duration;

use crate::world::{World, span};

fn owner(world: &mut World, ttl: &str) -> Token {
    let ttl = Some(proto_duration(parse_duration(ttl).unwrap()));
    let (name, prefix) = ("team".into(), "data/".into());
    let request = CreateTokenRequest { name, role: Role::Viewer.into(), prefix, ttl, ..Default::default() };
    world.ask(|draft| draft.create_token(&request, "owner".into())).unwrap()
}

fn derive(world: &mut World, from: &Token, kind: TokenKind, number: usize) -> Result<Token, Refusal> {
    world.ask(|draft| draft.derive_token(from, kind, format!("{number:06}").into()))
}

fn lifetime(token: &Token) -> i64 {
    micros(token.expire_time) - micros(token.create_time)
}

#[test]
fn a_code_starts_one_session_with_the_rights_of_its_owner() {
    let mut world = World::new("[]");
    let owner = owner(&mut world, "30d");
    let code = derive(&mut world, &owner, TokenKind::SignInCode, 1).unwrap();
    let session = derive(&mut world, &code, TokenKind::Session, 2).unwrap();
    assert_eq!([&code, &session].map(lifetime), [span("10m"), span("12h")]);
    assert_eq!((session.role(), &*session.prefix, &*session.owner), (Role::Viewer, "data/", "team"));
    assert_eq!(derive(&mut world, &code, TokenKind::Session, 3).unwrap_err().reason, Reason::TokenNotFound);
}

#[test]
fn a_session_does_not_outlive_its_owner() {
    let mut world = World::new("[]");
    let owner = owner(&mut world, "1h");
    let session = derive(&mut world, &owner, TokenKind::Session, 1).unwrap();
    assert_eq!(session.expire_time, owner.expire_time);
    world.ask(|draft| draft.revoke_token("team")).unwrap();
    assert_eq!(derive(&mut world, &session, TokenKind::Session, 2).unwrap_err().reason, Reason::TokenNotFound);
}

#[test]
fn a_session_cannot_renew_itself_directly_or_through_a_code() {
    let mut world = World::new("[]");
    let owner = owner(&mut world, "30d");
    let session = derive(&mut world, &owner, TokenKind::Session, 1).unwrap();
    world.pass("11h");
    assert_eq!(derive(&mut world, &session, TokenKind::Session, 2).unwrap().expire_time, session.expire_time);
    let refusal = derive(&mut world, &session, TokenKind::SignInCode, 3).unwrap_err();
    assert!(refusal.message.contains("session"), "{refusal}");
}

#[test]
fn an_owner_past_its_limit_loses_its_oldest_session() {
    let mut world = World::new("[]");
    let owner = owner(&mut world, "30d");
    let mut start = |number| {
        world.pass("1s");
        derive(&mut world, &owner, TokenKind::Session, number).unwrap()
    };
    let sessions: Vec<Token> = (0..=MAX_SESSIONS_PER_OWNER).map(&mut start).collect();
    assert!(derive(&mut world, &sessions[0], TokenKind::Session, 1000).is_err());
    assert!(derive(&mut world, &sessions[1], TokenKind::Session, 1001).is_ok());
}
