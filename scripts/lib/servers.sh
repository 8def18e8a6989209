# shellcheck shell=bash
# Where the test servers are. tests/kit looks in the same places.

servers_dir=${RP_SERVERS:-${XDG_CACHE_HOME:-$HOME/.cache}/rowproof/servers}
# PostgreSQL does not run as root, and the account that runs it instead cannot enter root's home.
postgres_dir=$servers_dir
# shellcheck disable=SC2034
((EUID != 0)) || postgres_dir=${RP_SERVERS:-/var/cache/rowproof/servers}
# An ordinary user's PATH lacks mariadbd's folder.
PATH=$PATH:/usr/sbin

have() {
    local program
    for program; do
        command -v "$program" >/dev/null || return 1
    done
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

server_program() {
    case $1 in
    mariadb) echo mariadbd ;;
    mariadb-11.8) echo "$servers_dir/$1/bin/mariadbd" ;;
    *) echo "$servers_dir/$1/bin/mysqld" ;;
    esac
}

client_program() {
    case $1 in
    mariadb*) echo mariadb ;;
    mysql-5.7) echo "$servers_dir/mysql-5.7/bin/mysql" ;;
    *) echo "$servers_dir/mysql-8.0/bin/mysql" ;;
    esac
}

# Where this system's own packages come from, if it is Debian.
debian_mirror() {
    # shellcheck disable=SC1091,SC2016
    (source /etc/os-release && [[ $ID == debian ]] &&
        apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $VERSION_CODENAME" 'Component: main' |
        sed -n 1p)
}
