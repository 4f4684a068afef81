//! Stands between a server and the C library, for the calls with which the store and sled write and sync.

#![allow(clippy::missing_safety_doc, reason = "each function has the contract of the one that it replaces")]

#[path = "../src/ledger.rs"]
mod ledger;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, io, mem, ptr, thread};

use ledger::{DELAY_NANOSECONDS, FOLDER_VARIABLE, IS_FULL, Ledger, SWITCHES_BYTES, Synced, unless_missing};

const ENOSPC: c_int = 28;
const PROT_READ: c_int = 1;
const MAP_SHARED: c_int = 1;
const RTLD_NEXT: *mut c_void = usize::MAX as _;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn mmap(address: *mut c_void, bytes: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> *mut c_void;
    fn __errno_location() -> *mut c_int;
}

struct Disk {
    ledger: Ledger,
    switches: &'static [AtomicU64; 2],
    turn: Mutex<()>,
}

static DISK: OnceLock<Disk> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    let Some(data) = env::var_os(FOLDER_VARIABLE) else { return };
    for name in [FOLDER_VARIABLE, "LD_PRELOAD"] {
        // SAFETY: there is one thread before `main`. Without the variables, children get the real disk.
        unsafe { env::remove_var(name) };
    }
    let ledger = Ledger::of(data.into());
    let file = File::open(ledger.switches()).expect("the test disk's switches");
    // SAFETY: the file has this size, and the mapping is never removed.
    let switches = unsafe {
        let address = mmap(ptr::null_mut(), SWITCHES_BYTES, PROT_READ, MAP_SHARED, file.as_raw_fd(), 0);
        assert!(address.addr() != usize::MAX, "cannot map the test disk's switches");
        &*address.cast()
    };
    DISK.get_or_init(|| Disk { ledger, switches, turn: Mutex::new(()) });
}

/// A file or folder that is open on the test disk.
struct Opened {
    disk: &'static Disk,
    /// Leads to it whatever becomes of its name.
    path: PathBuf,
}

impl Opened {
    fn of(descriptor: c_int) -> Option<Self> {
        let (disk, path) = (DISK.get()?, PathBuf::from(format!("/proc/self/fd/{descriptor}")));
        fs::read_link(&path).ok()?.starts_with(&disk.ledger.data).then_some(Self { disk, path })
    }

    fn delay(&self) {
        thread::sleep(Duration::from_nanos(self.disk.switches[DELAY_NANOSECONDS].load(Ordering::Relaxed)));
    }

    fn note(&self, change: impl FnOnce(&Ledger, &Path) -> io::Result<()>) {
        let _turn = self.disk.turn.lock();
        unless_missing(change(&self.disk.ledger, &self.path)).expect("the test disk's ledger is writable");
    }
}

fn sync(descriptor: c_int, real: impl FnOnce() -> c_int) -> c_int {
    let opened = Opened::of(descriptor).inspect(Opened::delay);
    let status = real();
    if let (Some(opened), 0) = (opened, status) {
        opened.note(Ledger::note_sync);
    }
    status
}

fn unless_full(descriptor: c_int, real: impl FnOnce() -> isize) -> isize {
    let is_full = DISK.get().is_some_and(|disk| disk.switches[IS_FULL].load(Ordering::Relaxed) != 0);
    // Signal handlers write too, to pipes and sockets, and must not allocate.
    if is_full && is_seekable(descriptor) && Opened::of(descriptor).is_some() {
        // SAFETY: this thread's own `errno`.
        unsafe { *__errno_location() = ENOSPC };
        return -1;
    }
    real()
}

fn is_seekable(descriptor: c_int) -> bool {
    const SEEK_CUR: c_int = 1;
    unsafe extern "C" {
        safe fn lseek64(descriptor: c_int, offset: i64, whence: c_int) -> i64;
    }
    lseek64(descriptor, 0, SEEK_CUR) >= 0
}

/// All from the first changed byte on counts as unsynced, and as zeros before. That is exact for the Raft log, which
/// writes into space that it has zeroed, and harsher than a real disk for sled.
fn change_from<T>(descriptor: c_int, offset: i64, real: impl FnOnce() -> T) -> T {
    if let Some(opened) = Opened::of(descriptor) {
        opened.note(|ledger, path| {
            let (file, offset) = (fs::metadata(path)?, offset.cast_unsigned());
            let synced = ledger.synced(&file);
            if offset < synced.intact { ledger.set_synced(&file, Synced { intact: offset, ..synced }) } else { Ok(()) }
        });
    }
    real()
}

/// Defines a function of the C library anew. In its body, the closure named between the bars calls the original.
macro_rules! replace {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty = |$real:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $kind),*) -> $result {
            type Original = unsafe extern "C" fn($($kind),*) -> $result;
            static ORIGINAL: OnceLock<Original> = OnceLock::new();
            let name = concat!(stringify!($name), "\0").as_ptr().cast();
            // SAFETY: the C library has this function, with this signature, and gets the caller's arguments.
            let find = || unsafe { mem::transmute::<*mut c_void, Original>(dlsym(RTLD_NEXT, name)) };
            let $real = || unsafe { ORIGINAL.get_or_init(find)($($argument),*) };
            $body
        }
    )*};
}

replace! {
    fn fsync(file: c_int) -> c_int = |real| sync(file, real);
    fn fdatasync(file: c_int) -> c_int = |real| sync(file, real);
    // sled's flush. It waits for the device, but makes nothing durable.
    fn sync_file_range(file: c_int, offset: i64, length: i64, flags: c_uint) -> c_int = |real| {
        Opened::of(file).inspect(Opened::delay);
        real()
    };
    fn write(file: c_int, bytes: *const c_void, length: usize) -> isize = |real| unless_full(file, real);
    fn writev(file: c_int, pieces: *const c_void, count: c_int) -> isize = |real| unless_full(file, real);
    fn pwrite64(file: c_int, bytes: *const c_void, length: usize, offset: i64) -> isize =
        |real| unless_full(file, || change_from(file, offset, real));
    fn ftruncate64(file: c_int, length: i64) -> c_int = |real| change_from(file, length, real);
}
