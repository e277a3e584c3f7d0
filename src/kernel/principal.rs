//! Principals: people, teams and their agents. Identity comes from `principals.toml`, never from a
//! proposal.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{Cover, Request, Scope};

/// The prefix of a team's name in `acts_for` and in [`Actor::person`].
pub const TEAM_PREFIX: &str = "team:";

/// The maximum number of agents in a delegation chain.
const MAX_DELEGATION_DEPTH: usize = 8;

/// A person in `principals.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Person {
    /// Whether the person has no entry, and comes from an OpenID Connect sign-in.
    #[serde(skip)]
    pub is_signed_in: bool,
    /// The tenant that the person belongs to.
    pub tenant: String,
    /// Roles, for policies to test.
    #[serde(default)]
    pub roles: Vec<String>,
    /// The resources that the person is entitled to, for policies to test.
    #[serde(default)]
    pub entitlements: Vec<String>,
    /// The public keys with which the person signs answers.
    #[serde(default)]
    pub ssh_keys: Vec<super::SshKey>,
    /// The upper bound on what the person and their agents may do.
    #[serde(default)]
    pub scope: Scope,
    /// Who else may act on the person's requests, and for how long.
    #[serde(default)]
    pub covered_by: Vec<Cover>,
}

/// A team in `principals.toml`. Its members share the requests of the agents that act for it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Team {
    /// The tenant that the team belongs to.
    pub tenant: String,
    /// The roles that policies see on the team's requests. Members do not inherit them.
    #[serde(default)]
    pub roles: Vec<String>,
    /// The ids of the members. An id that names no person of `tenant` has no effect.
    #[serde(default)]
    pub members: Vec<String>,
    /// The entitlements that policies see on the team's requests.
    #[serde(default)]
    pub entitlements: Vec<String>,
    /// The upper bound on what the team's agents may do.
    #[serde(default)]
    pub scope: Scope,
    /// Derived on first use, after which only `members` may be modified.
    #[serde(skip)]
    principal: OnceLock<Person>,
}

impl Team {
    /// The team as policies and delegation checks see it.
    fn as_principal(&self) -> &Person {
        self.principal.get_or_init(|| Person {
            tenant: self.tenant.clone(),
            roles: self.roles.clone(),
            entitlements: self.entitlements.clone(),
            scope: self.scope.clone(),
            ..Person::default()
        })
    }
}

/// A program that proposes on behalf of a person or a team.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    /// The id of the person whom the agent acts for, or `team:NAME`.
    pub acts_for: String,
    /// The id of the delegating agent, if this is a sub-agent.
    pub parent: Option<String>,
    /// The agent's deployed version, for policies to test.
    #[serde(default)]
    pub version: String,
    /// The agent's declared purpose, for policies and scopes to test.
    #[serde(default)]
    pub purpose: String,
    /// The upper bound on what the agent may do. Omitted fields are inherited.
    #[serde(default)]
    pub scope: Scope,
}

/// All principals of a workspace.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Directory {
    /// People by id.
    pub people: BTreeMap<String, Person>,
    /// Teams by name, without the `team:` prefix.
    pub teams: BTreeMap<String, Team>,
    /// Agents by id.
    pub agents: BTreeMap<String, Agent>,
    /// The `time_zone` of `countersign.toml`, in which the principals' working hours are given.
    #[serde(skip)]
    pub time_zone: super::WorkspaceTimeZone,
    /// Derived from `people` on first use, after which `people` must not be modified.
    #[serde(skip)]
    pub(super) reviewer_classes: super::reviewers::ClassCache,
    /// Derived from `people` and `teams` on first use, after which neither may be modified.
    #[serde(skip)]
    pub(super) requester_index: super::representation::RequesterIndex,
}

/// Whether a person or a model made a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ingress {
    /// A person.
    HumanApi,
    /// A model, through an agent.
    AiProposal,
}

/// The interface through which a call arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    /// The command line.
    Cli,
    /// The console.
    Console,
    /// The HTTP server.
    Http,
    /// The Model Context Protocol.
    Mcp,
    /// A program that embeds the gateway.
    Library,
}

/// The principal that made a request, and the person whom it acts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// The person who made the request, or whom the agent acts for. For a team it is `team:NAME`.
    pub person: String,
    /// The interface through which the request arrived.
    pub channel: Channel,
    /// The agent, if a model proposed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

impl Actor {
    /// The id of the calling principal: the agent if there is one, and otherwise the person.
    pub(crate) fn caller(&self) -> &str {
        self.agent.as_ref().unwrap_or(&self.person)
    }

    /// `AiProposal` if the caller is an agent, and otherwise `HumanApi`.
    pub(crate) fn ingress(&self) -> Ingress {
        if self.agent.is_some() { Ingress::AiProposal } else { Ingress::HumanApi }
    }
}

/// A person and the agents that it delegates to, each with its id, ending with the caller.
pub(super) struct DelegationChain<'a> {
    pub person: (&'a str, &'a Person),
    pub agents: Vec<(&'a str, &'a Agent)>,
}

impl DelegationChain<'_> {
    /// Whether the requester is a team, or a person who names cover.
    pub fn has_representatives(&self) -> bool {
        self.person.0.starts_with(TEAM_PREFIX) || !self.person.1.covered_by.is_empty()
    }
}

impl Directory {
    /// Resolves the principal id `caller`. Returns `None` if the caller, a parent agent or its
    /// person is not in the directory.
    pub fn resolve_actor(&self, caller: &str, channel: Channel) -> Option<Actor> {
        let actor = match self.agents.get(caller) {
            Some(agent) => {
                Actor { person: agent.acts_for.clone(), agent: Some(caller.into()), channel }
            }
            None => Actor { person: caller.into(), agent: None, channel },
        };
        self.resolve_chain(&actor).is_some().then_some(actor)
    }

    /// Returns an error if an id starts with `team:` or names both a person and an agent, if an
    /// agent's parents form a cycle or exceed the maximum depth, or if an agent and its parent
    /// act for different people.
    ///
    /// An agent whose person or parent is missing is not an error: only that agent loses its
    /// authorization.
    pub fn validate(&self) -> Result<(), String> {
        let mut ids = self.people.keys().chain(self.agents.keys());
        if let Some(id) = ids.find(|id| id.starts_with(TEAM_PREFIX)) {
            return Err(format!("`{id}` has the prefix {TEAM_PREFIX} of a team's id; rename it"));
        }
        for (id, agent) in &self.agents {
            if self.people.contains_key(id) {
                return Err(format!("`{id}` is both a person and an agent; rename one"));
            }
            if self.iter_ancestry(id).count() > MAX_DELEGATION_DEPTH {
                return Err(format!(
                    "the parents of `{id}` form a cycle, or their count exceeds {MAX_DELEGATION_DEPTH}"
                ));
            }
            if self.iter_ancestry(id).any(|(_, parent)| parent.acts_for != agent.acts_for) {
                return Err(format!("`{id}` must act for the same person as its parent"));
            }
        }
        Ok(())
    }

    /// The `ssh_keys` of `person`.
    pub fn list_ssh_keys(&self, person: &str) -> &[super::SshKey] {
        self.people.get(person).map_or(&[], |person| &person.ssh_keys)
    }

    /// The current tenant of the person or the team `requester_id`.
    pub fn find_tenant(&self, requester_id: &str) -> Option<&str> {
        self.find_requester(requester_id).map(|requester| requester.tenant.as_str())
    }

    /// The team whose id is `requester_id`, which has the form `team:NAME`.
    pub fn find_team(&self, requester_id: &str) -> Option<&Team> {
        self.teams.get(requester_id.strip_prefix(TEAM_PREFIX)?)
    }

    fn find_requester(&self, requester_id: &str) -> Option<&Person> {
        match requester_id.strip_prefix(TEAM_PREFIX) {
            Some(name) => self.teams.get(name).map(Team::as_principal),
            None => self.people.get(requester_id),
        }
    }

    /// Whether the person and all agents of `request` still exist, and are in the request's tenant.
    pub fn contains_request_actor(&self, request: &Request) -> bool {
        self.resolve_request_chain(request).is_some()
    }

    pub(super) fn resolve_request_chain<'a>(
        &'a self,
        request: &'a Request,
    ) -> Option<DelegationChain<'a>> {
        self.resolve_chain(&request.actor)
            .filter(|chain| request.belongs_to(&chain.person.1.tenant))
    }

    pub(super) fn resolve_chain<'a>(&'a self, actor: &'a Actor) -> Option<DelegationChain<'a>> {
        let (id, person) = (&actor.person, self.find_requester(&actor.person)?);
        // A team calls only through an agent.
        if actor.agent.is_none() && id.starts_with(TEAM_PREFIX) {
            return None;
        }
        let mut agents = Vec::new();
        if let Some(caller) = &actor.agent {
            agents.extend(self.iter_ancestry(caller));
            agents.reverse();
            let has_root_agent = agents.first()?.1.parent.is_none();
            if !has_root_agent || agents.iter().any(|(_, agent)| agent.acts_for != *id) {
                return None;
            }
        }
        Some(DelegationChain { person: (id, person), agents })
    }

    /// Iterates over the agent `id` and its ancestors, with a bound in case they form a cycle.
    fn iter_ancestry(&self, id: &str) -> impl Iterator<Item = (&str, &Agent)> {
        let find_agent =
            |id: &str| self.agents.get_key_value(id).map(|(id, agent)| (id.as_str(), agent));
        std::iter::successors(find_agent(id), move |(_, agent)| find_agent(agent.parent.as_ref()?))
            .take(MAX_DELEGATION_DEPTH + 1)
    }
}
