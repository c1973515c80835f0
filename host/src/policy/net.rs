//! Network grants.

mod host;

pub(crate) use host::{
    Destination, Endpoint, Host, LOCALHOST, LOOPBACK, Scope, WebOrigin, canonical, is_absolute,
};

use super::decide::Ruling;
use super::{Decision, Origin, Policy, PolicyError, Resolved, Rule, Verdict};
use crate::base::text;

const FORMS: &str = "write HOST[:PORT], as in example.com:443, *.example.com, 10.0.0.5:5432, \
    10.0.0.0/8 or [fd00::1]:80";

#[derive(Clone, Debug)]
pub(crate) struct NetGrant {
    pub shown: String,
    pub origin: Origin,
    scope: Scope,
}

impl NetGrant {
    pub(super) fn new(typed: &str, origin: Origin) -> Result<Self, PolicyError> {
        match Scope::parse(typed) {
            Ok(scope) => Ok(Self { shown: text::escaped(typed), origin, scope }),
            Err(cause) => Err(origin.error(match destination_of_url(typed) {
                Some(meant) => format!("a grant is HOST[:PORT], not a URL: write {meant}"),
                None => format!("{cause}: {FORMS}"),
            })),
        }
    }
}

fn destination_of_url(typed: &str) -> Option<String> {
    let url = url::Url::parse(typed).ok()?;
    let port = url.port_or_known_default().map(|port| format!(":{port}"));
    Some(format!("{}{}", url.host_str()?, port.unwrap_or_default()))
}

/// Why `address` is no destination, if it is none.
pub(super) fn malformation(address: &str) -> Option<&'static str> {
    Destination::parse(address).err()
}

impl Resolved {
    pub(super) fn net(&self, address: &str) -> Ruling<()> {
        let decision = Destination::parse(address)
            .map_or_else(Decision::deny, |destination| self.destination(None, &destination));
        Ruling { granted: (decision.verdict == Verdict::Allow).then_some(()), decision }
    }

    fn net_grants<'a>(&'a self, rule: Option<&'a Rule>) -> impl Iterator<Item = &'a NetGrant> {
        self.net.iter().chain(rule.into_iter().flat_map(|rule| &rule.net))
    }

    fn destination(&self, rule: Option<&Rule>, destination: &Destination) -> Decision {
        let covering = |wanted| self.net_grants(rule).find(|grant| grant.scope.covers(wanted));
        if let Some(grant) = covering(destination) {
            return Decision::allow(&grant.origin);
        }
        let any_port = Destination { port: None, ..destination.clone() };
        let denial = match covering(&any_port) {
            Some(grant) => Decision::deny("that port of the host is not granted").by(&grant.origin),
            None => Decision::deny("no net grant covers it"),
        };
        denial.granted_by(format!("--allow-net {}", text::word(&destination.to_string())))
    }
}

impl Policy {
    /// The verdict for the guest or, with a `rule`, for that rule's children. It looks nothing up.
    pub(crate) fn decide_net(&self, rule: Option<&Rule>, destination: &Destination) -> Decision {
        self.0.destination(rule, destination)
    }

    /// Whether every grant that covers `name` writes it with a final dot. It must then be looked up
    /// without the resolver's search domains, however the request wrote it.
    pub(crate) fn grants_only_absolute(&self, rule: Option<&Rule>, name: &Destination) -> bool {
        let mut covering = self.0.net_grants(rule).filter(|it| it.scope.covers(name)).peekable();
        covering.peek().is_some() && covering.all(|grant| grant.scope.is_absolute)
    }

    pub(crate) fn grants_net_to(&self, rule: &Rule) -> bool {
        self.0.net_grants(Some(rule)).next().is_some()
    }

    /// The port of the grant that lets the guest look `name` up, if that grant has one.
    pub(crate) fn granted_port(&self, name: &Destination) -> Option<u16> {
        self.0.net.iter().find(|grant| grant.scope.covers(name))?.scope.port
    }

    /// One for each argument pattern that looks like a glob, such as `http://host/*`.
    pub(super) fn literal_star_warnings(&self) -> impl Iterator<Item = String> {
        self.0.rules.iter().flat_map(|rule| {
            let is_wildcard = |arg: &str| matches!(arg.trim_start_matches('\\'), "*" | "**");
            let globs = rule.args.iter().filter(move |arg| arg.contains('*') && !is_wildcard(arg));
            globs.map(|arg| {
                let advice =
                    if arg.contains("://") { "; limit hosts with a net grant" } else { "" };
                format!(
                    "the argument {} ({}) is matched literally: * is a wildcard only as a whole argument{advice}",
                    text::word(arg),
                    rule.origin
                )
            })
        })
    }
}
