<?php
// peer.php direct|named COUNT. Prints ns for each call.
function run(bool $named, int $count, string $name): int {
    $sum = 0;
    if ($named) {
        for ($left = $count; $left > 0; $left--) $sum = $name($sum, 1);
    } else {
        for ($left = $count; $left > 0; $left--) $sum = peer_add($sum, 1);
    }
    return $sum;
}

$count = (int)$argv[2];
$start = hrtime(true);
$sum = run($argv[1] === 'named', $count, 'peer_add');
echo (hrtime(true) - $start) / $count, "\n";
exit($sum === $count ? 0 : 1);
