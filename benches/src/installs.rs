//! Installing a signed bundle through the socket of `board serve`, beside the plain tools.

use crate::processes::figure;
use crate::sockets::{Board, Client, SOCKET};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use xtask::{Result, read, run};

/// Packs `6.tar` and `64.tar`, of that many MiB, with the fixtures' key and their add-on `one`.
pub fn pack(folder: &Path, dist: &Path) -> Result {
    let release = folder.join("release");
    fs::create_dir_all(&release)?;
    fs::write(release.join("release.ini"), "name = bench\nversion = 1\n")?;
    fs::copy(folder.join("one.so"), release.join("one.so"))?;
    for mebibytes in [6, 64] {
        // No file system can compress these.
        let noise = format!("head -c {mebibytes}M /dev/urandom > release/model.bin");
        run(Command::new("sh").args(["-c", &noise]).current_dir(folder))?;
        read(
            Command::new(dist.join("modreg"))
                .args(["pack", "release", "--key", "key.sec", "-o"])
                .arg(format!("{mebibytes}.tar"))
                .current_dir(folder),
        )?;
    }
    let sign = ["-S", "-s", "key.sec", "-m", "counter.so"];
    run(Command::new("signify-openbsd")
        .args(sign)
        .current_dir(folder))?;
    Ok(fs::remove_dir_all(release)?)
}

/// Removes what the last round wrote, so that this one does not pay for that.
fn clear() -> Result {
    run(Command::new("sh").args(["-c", "rm -rf installed copy.tar && sync -f ."]))
}

fn plain_tools(bundle: &str) -> Result<f64> {
    let start = Instant::now();
    read(Command::new("sha512sum").arg(bundle))?;
    run(Command::new("cp").args([bundle, "copy.tar"]))?;
    run(Command::new("sync").arg("copy.tar"))?;
    Ok(start.elapsed().as_nanos() as f64)
}

fn serve() -> Result<(Board, Client)> {
    let mut board = Command::new("./board");
    board.args(["-d", "trusted_key=key.pub", "-d", "install_dir=installed"]);
    board.args(["-l", "./counter.so", "serve", "--socket", SOCKET]);
    let mut board = Board(board.stderr(fs::File::create("install.log")?).spawn()?);
    Client::connect(&mut board, false, true).map(|client| (board, client))
}

fn install(bundle: &str) -> Result {
    run(Command::new("./board").args(["--socket", SOCKET, "install", bundle]))
}

/// Gives the time, and the most memory that the board has had.
fn timed_install(bundle: &str) -> Result<Vec<f64>> {
    let (board, _) = serve()?;
    let start = Instant::now();
    install(bundle)?;
    let time = start.elapsed().as_nanos() as f64;
    Ok(vec![time, figure(board.0.id(), "status", "VmHWM:")?.into()])
}

/// The slowest of the calls that another client makes, one each millisecond, up to the end of the switch.
fn longest_wait(bundle: &str) -> Result<f64> {
    let (_board, mut client) = serve()?;
    std::thread::scope(|scope| {
        let installing = scope.spawn(|| install(bundle));
        let mut longest = Duration::ZERO;
        while !installing.is_finished() {
            let start = Instant::now();
            client.add_one(0).ok_or("the board gave no sum")?;
            longest = longest.max(start.elapsed());
            std::thread::sleep(Duration::from_millis(1));
        }
        installing.join().map_err(|_| "the install panicked")??;
        Ok(longest.as_nanos() as f64)
    })
}

/// `work` is such as `install:64`.
pub fn measure(work: &str) -> Result<Vec<f64>> {
    let (kind, mebibytes) = work.split_once(':').ok_or(format!("no work {work}"))?;
    let bundle = format!("{mebibytes}.tar");
    clear()?;
    match kind {
        "tools" => Ok(vec![plain_tools(&bundle)?]),
        "install" => timed_install(&bundle),
        "wait" => Ok(vec![longest_wait(&bundle)?]),
        _ => Err(format!("no work {work}").into()),
    }
}
