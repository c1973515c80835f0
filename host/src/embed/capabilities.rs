//! The list of capabilities. It is the only place that names them all.

use wasmtime::component::Linker;

use super::context::{LockgateCtxView, LockgateView};
use crate::bind::{Has, Setup, View, Waiting, link_types};
use crate::capability;

macro_rules! capabilities {
    (
        interfaces { $($(#[$doc:meta])* $variant:ident => $interface:ident,)* }
        wasi { $($wasi:ident,)* }
    ) => {
        /// One of the interfaces of `lockgate:sys`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Interface {
            $($(#[$doc])* $variant,)*
        }

        impl Interface {
            /// Every interface.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        pub(super) fn link<T: LockgateView>(
            linker: &mut Linker<T>,
            chosen: &[Interface],
            waiting: Waiting,
        ) -> wasmtime::Result<()> {
            link_types(linker, waiting)?;
            $(if chosen.contains(&Interface::$variant) {
                capability::$interface::link(linker, waiting)?;
            })*
            Ok(())
        }

        states!($($interface,)* $($wasi,)*);
    };
}

macro_rules! states {
    ($($name:ident,)*) => {
        /// Each capability's state for one guest.
        pub(crate) struct States {
            $(pub $name: capability::$name::State,)*
        }

        impl States {
            pub fn new(setup: &Setup) -> Self {
                Self { $($name: capability::$name::State::new(setup),)* }
            }
        }

        $(impl<T: LockgateView> Has<capability::$name::State> for T {
            #[inline]
            fn view(&mut self) -> View<'_, capability::$name::State> {
                let LockgateCtxView { ctx, table } = self.lockgate();
                ctx.common.view(&mut ctx.states.$name, table)
            }
        })*
    };
}

capabilities! {
    interfaces {
        /// `pipes`. The linker also needs `wasi:io/poll`, from `wasmtime-wasi`.
        Pipes => pipes,
        /// `sync`
        Sync => sync,
        /// `team`
        Team => team,
        /// `cpu-info`
        CpuInfo => cpu_info,
        /// `data-loader`
        DataLoader => loader,
        /// `collective`
        Collective => collective,
        /// `blob`
        Blob => blob,
        /// `matrix`
        Matrix => matrix,
    }
    wasi {
        files,
        net,
    }
}

impl<T: LockgateView> Has<()> for T {
    fn view(&mut self) -> View<'_, ()> {
        Has::<capability::team::State>::view(self).without_state()
    }
}
