//! The one thread that steps the state machines and writes the store.
//!
//! Whatever has queued up while it flushed goes into the next step, so many events share a flush.
//! No effect and no answer leaves before that flush is done.

use std::{
    io,
    sync::Arc,
    time::{Instant, SystemTime},
};

use gridmoot_discovery::overlay::Input;
use gridmoot_protocol::{
    step::Event,
    time::{Moment, Now},
};
use tokio::sync::{mpsc, oneshot};

use super::{Core, Node, disk, effects};

const QUEUED_MAX: usize = 4096;

type AfterFlush = Box<dyn FnOnce(&Core) + Send>;
type Change = Box<dyn FnOnce(&mut Core, Now) -> AfterFlush + Send>;

enum Command {
    Event(Box<Event>),
    Input(Box<Input>),
    Change(Change),
}

#[derive(Clone)]
pub struct Engine {
    commands: mpsc::Sender<Command>,
    started: Instant,
}

pub struct Inbox(mpsc::Receiver<Command>);

impl Engine {
    pub fn new() -> (Self, Inbox) {
        let (commands, inbox) = mpsc::channel(QUEUED_MAX);
        (Self { commands, started: Instant::now() }, Inbox(inbox))
    }

    pub fn now(&self) -> Now {
        Now { moment: Moment(self.started.elapsed()), wall: SystemTime::now().into() }
    }

    pub async fn send(&self, event: Event) {
        self.push(Command::Event(Box::new(event))).await;
    }

    pub async fn tell(&self, input: Input) {
        self.push(Command::Input(Box::new(input))).await;
    }

    /// Returns once what `change` did is on disk.
    pub async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core, Now) -> T + Send + 'static,
    ) -> T {
        self.change_then_read(change, |_, outcome| outcome).await
    }

    /// Sees only what is on disk.
    pub async fn read<T: Send + 'static>(&self, read: impl FnOnce(&Core) -> T + Send + 'static) -> T {
        self.change_then_read(|_, _| (), |core, ()| read(core)).await
    }

    pub async fn change_then_read<C: Send + 'static, T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Core, Now) -> C + Send + 'static,
        read: impl FnOnce(&Core, C) -> T + Send + 'static,
    ) -> T {
        let (reply, answer) = oneshot::channel();
        self.push(Command::Change(Box::new(move |core, now| {
            let changed = change(core, now);
            Box::new(move |core| drop(reply.send(read(core, changed))))
        })))
        .await;
        match answer.await {
            Ok(answer) => answer,
            Err(_) => process_end().await,
        }
    }

    async fn push(&self, command: Command) {
        if self.commands.send(command).await.is_err() {
            process_end().await
        }
    }
}

/// An engine that has stopped is about to restart or end the process, and a panic would forestall that.
async fn process_end<T>() -> T {
    std::future::pending().await
}

impl Inbox {
    pub fn start(self, core: Core, node: Arc<Node>) -> io::Result<()> {
        let runtime = tokio::runtime::Handle::current();
        let thread = std::thread::Builder::new().name("engine".to_owned()).spawn(move || {
            let _in_runtime = runtime.enter();
            if let Err(error) = self.run(core, &node) {
                // sled cannot be trusted after an error, and nothing unflushed has been promised.
                if disk::is_full(&error) {
                    node.disk.start_afresh();
                }
                tracing::error!("the store cannot be written: {error}. Mend its disk and start the node again; no acknowledged job is lost");
                std::process::exit(1);
            }
        });
        thread.map(drop)
    }

    fn run(mut self, mut core: Core, node: &Arc<Node>) -> io::Result<()> {
        let mut commands = Vec::new();
        loop {
            let now = node.engine.now();
            let mut answers = Vec::new();
            for command in commands.drain(..) {
                match command {
                    Command::Event(event) => core.handle(*event, now),
                    Command::Input(input) => core.hear(*input, now),
                    Command::Change(change) => answers.push(change(&mut core, now)),
                }
            }
            let (step, orders) = core.commit(now)?;
            node.store.commit(step.batch)?;
            node.lookups.set_sees_all(core.overlay.sees_all());
            orders.into_iter().for_each(|order| effects::obey(node, &core, order));
            step.effects.into_iter().for_each(|effect| effects::perform(node, effect));
            answers.into_iter().for_each(|answer| answer(&core));
            if !core.overlay.more_to_do() && self.0.blocking_recv_many(&mut commands, QUEUED_MAX) == 0 {
                return Ok(());
            }
        }
    }
}
