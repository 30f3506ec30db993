# perl.sh checks what this prints.
use strict;
use warnings;
use Fcntl qw(:flock :DEFAULT);
use IO::Socket::INET;

sub child { my $pid = fork // die "fork: $!"; return $pid if $pid; $_[0]->(); exit }

sub increment {
    sysopen my $file, 'total', O_RDWR | O_CREAT or die "open: $!";
    flock $file, LOCK_EX or die "flock: $!";
    my $total = (<$file> // 0) + 1;
    seek $file, 0, 0;
    print $file $total;
    close $file or die "close: $!";
}

$| = 1;
waitpid $_, 0 for map { child(sub { increment for 1 .. 50 }) } 1 .. 4;
print 'total ', `cat total`, "\n";

my $server = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 1) or die "listen: $!";
my $pid = child(sub { my $peer = $server->accept; print $peer uc reverse scalar <$peer> });
my $client = IO::Socket::INET->new('127.0.0.1:' . $server->sockport) or die "connect: $!";
print $client 'stressed';
$client->shutdown(1);
print 'reply ', <$client>, "\n";
waitpid $pid, 0;

pipe my $reader, my $writer;
$SIG{ALRM} = sub { };
alarm 1;
print "alarm interrupts\n" if !defined sysread($reader, my $byte, 1) and $!{EINTR};

$pid = child(sub { sleep });
kill TERM => $pid;
waitpid $pid, 0;
print 'signal ', $? & 127, "\n";
