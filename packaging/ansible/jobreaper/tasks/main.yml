- name: Check the variables
  ansible.builtin.assert:
    that:
      - jobreaper_scheduler | length > 0
      - jobreaper_mode in ['observe', 'enforce', 'absent']
      - jobreaper_queues is not string and jobreaper_options is not string
    quiet: true

- name: Install the package
  ansible.builtin.package:
    name: "{{ jobreaper_package }}"
  when: jobreaper_package | length > 0
  register: jobreaper_installed

# In check mode a package that is missing stays so, and its command cannot be asked.
- name: Configure the node
  when: not (ansible_check_mode and jobreaper_installed is changed)
  block:
    - name: Make the policy's folder
      ansible.builtin.file:
        path: /etc/jobreaper/conf.d
        state: directory
        owner: root
        mode: "0755"

    - name: Write the policy
      ansible.builtin.copy:
        dest: /etc/jobreaper/conf.d/ansible.yaml
        content: "{{ jobreaper_policy | to_nice_yaml }}"
        owner: root
        mode: "0644"
        validate: "{{ jobreaper_command | quote }} list -n 1 --policy %s"

    - name: Wire or unwire
      ansible.builtin.command:
        argv: >-
          {{ [jobreaper_command, 'uninstall' if removes else 'install', item, '--json']
             + (for_scheduler if item != 'ssh' and not removes else [])
             + (['--dry-run'] if ansible_check_mode else [])
             + (['-w', inventory_hostname] if jobreaper_admin_host else []) }}
      vars:
        removes: "{{ jobreaper_mode == 'absent' or (item == 'ssh' and not jobreaper_ssh | bool) }}"
        for_scheduler: >-
          {{ (['--observe'] if jobreaper_mode == 'observe' else [])
             + (['--queue', jobreaper_queues | join(',')] if jobreaper_queues else [])
             + jobreaper_options }}
      loop: ["{{ jobreaper_scheduler }}", ssh]
      delegate_to: "{{ jobreaper_admin_host or inventory_hostname }}"
      check_mode: false
      register: jobreaper_wired
      changed_when: (jobreaper_wired.stdout | default('{}', true) | from_json).changed | default(false, true)

    - name: Show what was changed, and what is left to do
      ansible.builtin.debug:
        msg: "{{ (item.stdout | from_json).nodes[0] }}"
      loop: "{{ jobreaper_wired.results | select('changed') | list }}"
      loop_control:
        label: "{{ item.item }}"
