# Built by packaging/build.py, which lays out the tree and defines the macros.
%global python /usr/bin/python%{python_version}
%global library /usr/lib/python%{python_version}/site-packages/jobreaper
# The tree is final, whichever distribution's rpmbuild packs it; and RHEL 8 can unpack xz.
%global __os_install_post %{nil}
%global _binary_payload w6.xzdio

Name:           jobreaper
Version:        %{jobreaper_version}
Release:        1
Summary:        Scheduler hooks that end all that a batch job started
License:        MIT AND LGPL-2.1-or-later AND (MIT OR Apache-2.0)
BuildArch:      noarch
AutoReqProv:    no
Requires:       %{python}
Requires:       python%{python_version}dist(psutil) >= 5.8
Requires:       python%{python_version}dist(pyyaml) >= 5.4
Requires(post): %{python}
Requires(preun): %{python}
Recommends:     openssh-clients
Suggests:       python%{python_version}dist(sqlalchemy) >= 1.4
Suggests:       python%{python_version}dist(psycopg2)
Provides:       bundled(python3dist(clustershell)) = 1.10.1
Provides:       bundled(python3dist(structlog)) = 24.4.0

%description
For Grid Engine, Torque, OpenPBS, Slurm and HTCondor.
A record says what was found, why
it was the job's, and what ended it. Installing wires nothing and starts
nothing: see jobreaper(8).

%install
cp -a %{tree}/. %{buildroot}

%post
# Job owners cannot write the bytecode, and without it each hook would compile the library.
%{python} -I -m compileall -qf %{library} || :

%preun
if [ "$1" = 0 ]; then
    %{python} -I -B -m jobreaper.install.package_removal || exit
    find %{library} -name __pycache__ -prune -exec rm -r {} +
fi

%files
%license /usr/share/licenses/jobreaper
%doc /usr/share/doc/jobreaper
%dir /etc/jobreaper
%dir /etc/jobreaper/conf.d
%config(noreplace) /etc/jobreaper/conf.d/README
%config(noreplace) /etc/jobreaper/jobreaper.yaml
%config(noreplace) /etc/logrotate.d/jobreaper
/usr/bin/jobreaper
%{library}
/usr/lib/systemd/system/jobreaper-sweep.*
/usr/libexec/jobreaper
/usr/share/ansible/roles/jobreaper
/usr/share/bash-completion/completions/jobreaper
/usr/share/man/man5/jobreaper.yaml.5.gz
/usr/share/man/man8/jobreaper.8.gz
%dir /var/spool/jobreaper
