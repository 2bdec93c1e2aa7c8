# leak.pl STUCK MOUNTS UNREADABLE UNITS: makes what pods that are gone can leave behind.
#
# Each pod gets a slice with its container's empty scope, and the first UNITS slices are units of systemd too. The
# kubelet would remove such a slice within seconds, unless the pod may still have a volume. So STUCK pods have MOUNTS
# binds of /srv/volume each. UNREADABLE pods have none, but a folder of volumes that the kubelet cannot list: nobody but
# the guard will ever remove their slices.
#
# It calls the kernel itself, because `mount` would read the whole table each time.
use strict;
use warnings;

my ($stuck, $mounts, $unreadable, $units) = @ARGV;
my ($SYS_mount, $MS_BIND) = (165, 4096);

sub folder {
    my ($path) = @_;
    return if -d $path;
    folder($path =~ s{/[^/]+$}{}r);
    mkdir $path or die "mkdir $path: $!";
}

sub bind_volume {
    my ($source, $target) = ('/srv/volume', @_);
    folder($target);
    syscall($SYS_mount, $source, $target, 0, $MS_BIND, 0) == 0 or die "mount $target: $!";
}

sub uid { sprintf '%08x-dead-4000-8000-000000000000', @_ }
sub home { '/var/lib/kubelet/pods/' . uid(@_) }
sub slice { 'kubepods-besteffort-pod' . uid(@_) =~ tr/-/_/r . '.slice' }

# The slices come first, because systemd answers nothing for minutes after the mounts.
my @all = 1 .. $unreadable + $stuck;
system('systemctl', 'start', map { slice($_) } 1 .. $units) == 0 or die "systemctl: $?";
for my $pod (@all) {
    my $scope = sprintf 'cri-containerd-%064x.scope', $pod;
    folder('/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice/' . slice($pod) . "/$scope");
}
for my $pod (splice @all, 0, $unreadable) {
    folder(home($pod) . '/volumes');
    open my $file, '>', home($pod) . '/volumes/kubernetes.io~nfs' or die "open: $!";
}
for my $pod (@all) {
    bind_volume(home($pod) . '/volumes/kubernetes.io~nfs/data');
    bind_volume(home($pod) . "/volume-subpaths/data/main/$_") for 2 .. $mounts;
}
