//! Children's way to the network. A child never connects or listens by itself: the broker hands each
//! such call to this.

mod connector;
mod dns;
mod inbound;
mod resolver;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use super::tasks::{Tasks, TeamNetwork};
use super::{Authority, Dialer, trust};
use crate::base::error::{Doing, Result};
use crate::confine::Extras;
use crate::gate::Gate;
use crate::policy::{Policy, PrivateView, Rule};
use connector::Egress;
use inbound::Inbound;
use resolver::Resolver;

/// Where children are told that the proxy is. Nothing listens there: `connect` recognises it.
const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 76, 71, 1)), 3128);
/// These go direct, so that a child can still reach a server of its own in the private view.
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1";

impl TeamNetwork {
    /// Adds what the children of `rule` need to reach the network. Watched children get a way out
    /// even with no grant, so that what they are refused has a name.
    pub fn add_to(
        &self,
        extras: &mut Extras,
        gate: &Gate,
        policy: &Policy,
        rule: &Arc<Rule>,
        is_watched: bool,
    ) -> Result<()> {
        if rule.network || !policy.confines_children() {
            extras.files.extend(trust::bundle_for_children(None));
            return Ok(());
        }
        let has_grant = policy.grants_net_to(rule);
        if !has_grant && !is_watched && policy.listen_grants().is_empty() {
            return Ok(());
        }
        let secure = policy.http_grants().iter().filter(|table| table.url.is_secure);
        let hosts = Vec::from_iter(secure.map(|table| &table.url.endpoint.host));
        let authority = (!hosts.is_empty()).then(|| Authority::new(&hosts)).transpose();
        let authority = authority.doing("cannot make a certificate for the [[http]] origins")?;
        if has_grant {
            let own = authority.as_ref().map(|authority| &*authority.certificate);
            extras.files.extend(trust::bundle_for_children(own));
        }

        let proxies = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
        extras.variables.extend(proxies.map(|name| (name.into(), format!("http://{PROXY}"))));
        let exceptions = ["no_proxy", "NO_PROXY"];
        extras.variables.extend(exceptions.map(|name| (name.into(), NOT_PROXIED.into())));
        let tasks = Tasks::new(self).doing("cannot start the thread for children's network")?;
        let dialer = Dialer::for_rule(gate, rule);
        let resolver = Resolver::new(dialer.clone());
        if policy.private_view() != PrivateView::Off {
            extras.files.extend(resolver.files());
        }
        extras.connector = Some(Arc::new(Egress {
            dialer,
            resolver,
            authority,
            inbound: Inbound::default(),
            tasks,
        }));
        Ok(())
    }
}
