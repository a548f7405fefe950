//! Accepts connections, so that those without the secret cannot crowd out those with it.
//!
//! A limit on all connections would let any user of the machine use it up. Here the limit is on
//! anonymous connections alone, and the oldest of them is closed to make room for a new one.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures::{
    StreamExt,
    future::{AbortHandle, Abortable},
    stream,
};
use tokio::net::{TcpListener, TcpStream};

/// Half of the 256 open files that macOS allows by default.
const MOST_ANONYMOUS: usize = 128;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The connections that have not shown the secret, oldest first.
type Anonymous = RefCell<BTreeMap<usize, AbortHandle>>;

fn close_oldest(anonymous: &Anonymous) {
    if let Some((_, handle)) = anonymous.borrow_mut().pop_first() {
        handle.abort();
    }
}

/// Runs `handle` on each connection, for as long as it is polled. `handle` calls its second
/// argument once the peer has shown the secret, and the connection is then never closed for room.
pub(crate) async fn serve(listener: &TcpListener, handle: impl AsyncFn(TcpStream, &dyn Fn())) {
    let (anonymous, handle) = (&Anonymous::default(), &handle);
    let sockets = stream::repeat(()).then(|()| accept(listener, anonymous));
    let serving = sockets.enumerate().for_each_concurrent(None, |(id, socket)| {
        if anonymous.borrow().len() >= MOST_ANONYMOUS {
            close_oldest(anonymous);
        }
        let (abort, registration) = AbortHandle::new_pair();
        anonymous.borrow_mut().insert(id, abort);
        async move {
            let forget = || drop(anonymous.borrow_mut().remove(&id));
            _ = Abortable::new(handle(socket, &forget), registration).await;
            forget();
        }
    });
    serving.await;
}

async fn accept(listener: &TcpListener, anonymous: &Anonymous) -> TcpStream {
    // The open connections get a turn, or a burst would close one whose request is still unread.
    tokio::task::yield_now().await;
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            // Out of file descriptors, until a connection ends.
            Err(_) => {
                close_oldest(anonymous);
                tokio::time::sleep(ACCEPT_RETRY).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const SECRET: u8 = b's';

    async fn echo(mut socket: TcpStream, authenticated: &dyn Fn()) {
        while let Ok(byte) = socket.read_u8().await {
            if byte == SECRET {
                authenticated();
            }
            _ = socket.write_u8(byte).await;
        }
    }

    async fn answers(socket: &mut TcpStream, byte: u8) -> bool {
        socket.write_u8(byte).await.is_ok() && socket.read_u8().await.is_ok()
    }

    #[tokio::test]
    async fn only_the_oldest_anonymous_connections_are_closed_for_room() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let connect = async |byte| {
            let mut socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            assert!(answers(&mut socket, byte).await);
            socket
        };
        let clients = async {
            let (mut early, mut others) = (connect(SECRET).await, Vec::new());
            for _ in 0..MOST_ANONYMOUS + 10 {
                others.push(connect(b'?').await);
            }
            let mut late = connect(SECRET).await;
            for (position, socket) in others.iter_mut().enumerate() {
                assert_eq!(answers(socket, b'?').await, position > 10, "{position}");
            }
            assert!(answers(&mut early, b'?').await && answers(&mut late, b'?').await);
        };
        tokio::select! {
            () = serve(&listener, echo) => panic!("the server has stopped"),
            done = tokio::time::timeout(Duration::from_secs(60), clients) => done.unwrap(),
        }
    }
}
